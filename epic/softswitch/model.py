"""P4's types, values and scopes, and the C file that is being written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from lark import Token

from epic.softswitch.syntax import Node, Unsupported

MAX_WIDTH = 4096
VALUE_SET_KEY = "value"


@dataclass(frozen=True)
class Bits:
    """Up to 64 bits are a C integer. More are a struct of big-endian bytes, which is how packets hold them."""

    width: int
    signed: bool = False

    @property
    def is_wide(self) -> bool:
        return self.width > 64

    @property
    def c(self) -> str:
        return f"p4_w{self.width}" if self.is_wide else f"uint{max(8, 1 << (self.width - 1).bit_length())}_t"

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    def __str__(self) -> str:
        return f"{'int' if self.signed else 'bit'}<{self.width}>"


@dataclass(frozen=True)
class Opaque:
    """bool, the integers of literals, lists, and the types of externs."""

    name: str
    c: str = ""

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Record:
    name: str
    fields: dict[str, Type]
    is_header: bool

    @property
    def c(self) -> str:
        return f"struct t_{self.name}"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Stack(Record):
    """Its fields are its items."""

    element: Record

    @property
    def size(self) -> int:
        return len(self.fields)

    def __str__(self) -> str:
        return f"{self.element}[{self.size}]"


Type = Bits | Opaque | Record
BOOL, INTEGER, LIST = Opaque("bool", "bool"), Opaque("int"), Opaque("list")


@dataclass(frozen=True)
class Value:
    type: Type
    code: str = ""
    constant: int | None = None
    writable: bool = False
    header: str = ""
    """For a header's field, the C expression of that header."""
    items: tuple[Value, ...] = ()
    once_extracted: str = ""
    """For the `next` of a stack, the C that moves on."""


@dataclass(frozen=True)
class TableResult(Value):
    """Its code gives the number of the action that ran, or after a miss the complement of that."""

    actions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """A use of something callable, with its arguments not yet evaluated."""

    node: Node
    arguments: list[Node]
    scope: Scope


@dataclass(frozen=True)
class Function:
    """`translate` gives the C of a call, as a value that may be void."""

    translate: Callable[[Call], Value]


@dataclass(frozen=True)
class Namespace:
    """Named constants, or an object with methods."""

    members: dict[str, Any]


@dataclass(frozen=True)
class Enum(Namespace):
    """As a type, it is the same as the bits that hold it."""

    type: Bits


@dataclass(frozen=True)
class ValueSet:
    """A parser's value set, which is kept as the table of this number."""

    type: Bits
    table: int


@dataclass(frozen=True)
class Constructor:
    """A control, a parser or an extern. `instantiate` takes the instance's declaration and its dotted name."""

    instantiate: Callable[[Node, str, Scope], Any]
    is_block: bool = False
    """A control or a parser can also be applied by the name of its type."""


VOID = Opaque("void")


@dataclass(frozen=True)
class Frame:
    """The C struct that holds the variables of a control or a parser."""

    c: str
    members: list[str]
    path: str
    is_parser: bool


@dataclass
class Scope:
    unit: Unit
    parent: Scope | None = None
    symbols: dict[str, Any] = field(default_factory=dict)
    frame: Frame | None = None

    def child(self) -> Scope:
        return Scope(self.unit, self, frame=self.frame)

    def enclosing_frame(self, at: Node) -> Frame:
        if self.frame is None:
            raise Unsupported(at, "this must be declared inside a control or a parser")
        return self.frame

    def define(self, name: Token, symbol: Any) -> None:
        if name in self.symbols:
            raise Unsupported(name, f"'{name}' is declared twice")
        self.symbols[str(name)] = symbol

    def find(self, name: Token) -> Any:
        if name in self.symbols:
            return self.symbols[name]
        if self.parent is None:
            raise Unsupported(name, f"'{name}' is not declared, or not supported")
        return self.parent.find(name)


@dataclass
class KeyInfo:
    name: str
    width: int
    match: str


@dataclass
class ActionInfo:
    name: str
    parameters: dict[str, int]
    """Widths, in order."""


@dataclass
class TableInfo:
    name: str
    keys: list[KeyInfo]
    actions: list[ActionInfo]
    has_counter: bool = False


@dataclass
class ArrayInfo:
    """A register or a counter."""

    name: str
    size: int
    pipes: int
    width: int


@dataclass
class Unit:
    """The C translation unit."""

    declarations: list[str] = field(default_factory=list)
    registers: list[str] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)
    arrays: list[ArrayInfo] = field(default_factory=list)
    array_readers: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    tables: list[TableInfo] = field(default_factory=list)
    stacks: dict[tuple[Record, int], Stack] = field(default_factory=dict)
    can_exit: bool = False
    """Whether the program has an `exit`. Only then must each statement look for one."""
    _wide: set[int] = field(default_factory=set)
    _constants: dict[tuple[int, int], str] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    def fresh(self, hint: str) -> str:
        """A C name that nothing else has, and that no keyword can be."""
        return f"{re.sub('[^A-Za-z0-9]', '_', hint)}_{next(self._numbers)}"

    def bits(self, width: int, at: Node | Token) -> Bits:
        if not 0 < width <= MAX_WIDTH or (width > 64 and width % 64):
            raise Unsupported(at, f"bit<{width}>: widths are 1 to 64, or multiples of 64 up to {MAX_WIDTH}")
        if width > 64 and width not in self._wide:
            self._wide.add(width)
            self.declarations.append(f"P4_DEFINE_WIDE({width}, {'p4_limb' if width % 512 else 'p4_vector'})")
        return Bits(width)

    def constant(self, type: Type, number: int) -> Value:
        if not isinstance(type, Bits):
            return Value(type, str(int(number)) if type == BOOL else "", number)
        number &= type.mask
        if not type.is_wide:
            return Value(type, f"UINT64_C({number:#x})", number)
        if (type.width, number) not in self._constants:
            name = self._constants[type.width, number] = self.fresh("constant")
            data = number.to_bytes(type.width // 8, "big")
            limbs = ", ".join(f"{int.from_bytes(data[at : at + 8], 'little'):#x}u" for at in range(0, len(data), 8))
            self.declarations.append(f"static const {type.c}_limbs {name} __attribute__((unused)) = {{{{{limbs}}}}};")
        return Value(type, f"{self._constants[type.width, number]}.whole", number)
