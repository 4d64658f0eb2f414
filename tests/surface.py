"""Lists what epicc promises: `python -m tests.surface > tests/data/surface.txt`."""

import ast
import dataclasses
import inspect
import re

import click

import epic
from epic.cli.main import epicc
from epic.emit.c_tables import generated_headers
from epic.ir.host import Counters
from epic.support.errors import Span
from epic.support.files import PACKAGE
from epic.support.native import INCLUDE

HEADERS = (INCLUDE / "epic.h", INCLUDE / "epic_verbs.h")
# The other packages of epicc need these, which speak in terms of the IR.
INTERNAL = {f"Bundle.{name}" for name in ("plan", "from_plan", "program", "entries", "with_rate")}
# Users are handed these, and never make one.
RETURNED = {"Counters": Counters, "Span": Span}
INTERNAL |= {"Span.quote"}


def _signature(function):
    def unquoted(match):
        return match[1] + (match[2] or match[3])

    return re.sub(r"""(: |-> )(?:'([^']*)'|"([^"]*)")""", unquoted, str(inspect.signature(function)))


def _members(name, cls):
    ours = [each for each in cls.__mro__ if each.__module__.startswith("epic.")]
    attributes = {key: text for each in ours for key, text in inspect.get_annotations(each).items()}
    found = {key: f": {text}" for key, text in attributes.items()}
    for key in {key for each in ours for key in vars(each)} - attributes.keys():
        value = getattr(cls, key)
        if isinstance(value, property):
            found[key] = f": {inspect.get_annotations(value.fget)['return']}"
        elif not key.startswith("_") or key in ("__enter__", "__exit__"):
            found[key] = _signature(value) if callable(value) else f" = {value!r}"
    order = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for key in dict.fromkeys([*order, *sorted(found)]):
        if f"{name}.{key}" not in INTERNAL and not re.match(r"_[a-z]", key):
            yield f"    {key}{found[key]}"


def python_names():
    for name, value in ({name: getattr(epic, name) for name in epic.__all__} | RETURNED).items():
        if inspect.isclass(value):
            bases = [each.__name__ for each in value.__mro__[1:] if issubclass(each, Exception)][:1]
            yield f"class {'epic.' * (name in epic.__all__)}{name}" + "".join(f"({base})" for base in bases)
            yield from _members(name, value)
        else:
            yield f"def epic.{name}{_signature(value)}"
    # Read as text, since PyTorch may be missing.
    for node in ast.parse((PACKAGE / "torch" / "__init__.py").read_text()).body:
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            yield f"def epic.torch.{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"


def c_declarations(header):
    text = header.read_text().replace('#include "epic_enums.h"', generated_headers()["epic_enums.h"])
    text = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", text, flags=re.S)
    text = re.sub(r"#ifndef EPIC_WITHOUT_SIZES.*?#endif", "", text, flags=re.S)  # Inline stand-ins for those above.
    yield from re.findall(r"^#define \w+ .+", text, re.M)
    for declaration in re.findall(r"(?:[^;{]|\{[^}]*\})+;", re.sub(r"^#.*", "", text, flags=re.M)):
        yield " ".join(declaration.split())


def c_functions(header):
    return {match[1] for each in c_declarations(header) if (match := re.search(r"(\w+)\(", each))}


def _parameter(parameter):
    facts = parameter.to_info_dict()
    kind = facts["type"]
    words = [", ".join(parameter.opts) if isinstance(parameter, click.Option) else parameter.name.upper()]
    if facts.get("is_flag"):
        return words[0]
    words.append("|".join(map(str, kind["choices"])) if "choices" in kind else kind["name"])
    words += [f"from {kind['min']}"] if kind.get("min") is not None else []
    words += [f"to {kind['max']}"] if kind.get("max") is not None else []
    words += [f"= {facts['default']}"] if facts["default"] not in (None, "", ()) else []
    words += [f"or ${parameter.envvar}"] if parameter.envvar else []
    words += ["(required)"] * parameter.required + ["(repeats)"] * (parameter.multiple or parameter.nargs < 0)
    return " ".join(words)


def commands(command=epicc, path="epicc"):
    yield path
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    options = sorted((each for each in command.params if each not in arguments), key=lambda each: each.opts[-1])
    yield from (f"    {_parameter(each)}" for each in arguments + options)
    context = click.Context(command)
    for name in sorted(command.list_commands(context)) if isinstance(command, click.Group) else ():
        if not (inner := command.get_command(context, name)).hidden:
            yield from commands(inner, f"{path} {name}")


def listing():
    sections = {"Python": python_names(), **{each.name: c_declarations(each) for each in HEADERS}}
    sections["Commands"] = commands()
    return "\n\n".join("\n".join([f"== {title}", *lines]) for title, lines in sections.items()) + "\n"


if __name__ == "__main__":
    print(listing(), end="")
