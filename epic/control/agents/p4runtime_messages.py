"""P4Runtime's message classes, under any version of protobuf.

The modules of the p4runtime package were generated so long ago that a current protobuf refuses to import them. Each
holds its definitions as a serialized descriptor, though, from which every version can make the classes.
"""

from __future__ import annotations

import ast
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, message_factory
from google.rpc import status_pb2

from epic.support.errors import ToolError

_MODULES = ("config/v1/p4types", "config/v1/p4info", "v1/p4data", "v1/p4runtime")


def _descriptor(module: str) -> bytes:
    package = find_spec("p4")
    paths = [Path(each, f"{module}_pb2.py") for each in (package and package.submodule_search_locations) or ()]
    path = next((each for each in paths if each.is_file()), None)
    if path is None:
        raise ToolError(f"the Python module p4/{module}_pb2.py is missing: install the package p4runtime")
    start = f"p4/{module}.proto".encode()
    for node in ast.walk(ast.parse(path.read_bytes())):
        # A descriptor begins with a tag, a length and its file's name.
        if isinstance(node, ast.Constant) and isinstance(node.value, bytes) and node.value.startswith(start, 2):
            return node.value
    raise ToolError(f"{path} holds no descriptor: install another version of p4runtime, such as 1.4.1")


def _classes() -> dict[str, Any]:
    files = [any_pb2.DESCRIPTOR.serialized_pb, status_pb2.DESCRIPTOR.serialized_pb, *map(_descriptor, _MODULES)]
    return dict(message_factory.GetMessages([descriptor_pb2.FileDescriptorProto.FromString(each) for each in files]))


_CLASSES = _classes()
P4Info, Status = _CLASSES["p4.config.v1.P4Info"], _CLASSES["google.rpc.Status"]


def message(name: str, **fields: Any) -> Any:
    return _CLASSES[f"p4.v1.{name}"](**fields)


class Stub:
    """The calls of the service that the agent makes."""

    def __init__(self, channel: Any) -> None:
        def call(kind: Any, method: str, stem: str = "") -> Any:
            request, response = (_CLASSES[f"p4.v1.{stem or method}{each}"] for each in ("Request", "Response"))
            return kind(f"/p4.v1.P4Runtime/{method}", request.SerializeToString, response.FromString)

        self.write, self.read = call(channel.unary_unary, "Write"), call(channel.unary_stream, "Read")
        self.set_pipeline = call(channel.unary_unary, "SetForwardingPipelineConfig")
        self.get_pipeline = call(channel.unary_unary, "GetForwardingPipelineConfig")
        self.stream = call(channel.stream_stream, "StreamChannel", "StreamMessage")
