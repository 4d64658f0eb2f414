"""gRPC without protobuf, which would tie a rank's process to one version of it: typed methods with JSON bodies."""

from __future__ import annotations

import hmac
import ipaddress
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # It would print into the user's program.
import grpc

from epic.errors import EpicError, InputError, ToolError
from epic.files import read_text

_OPTIONS = [("grpc.max_receive_message_length", 64 << 20), ("grpc.enable_http_proxy", 0), ("grpc.so_reuseport", 0)]
_RECONNECT = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 500)]
_THREADS = 64


@dataclass(frozen=True)
class Security:
    token: str = ""
    certificate: Path | None = None
    """A server's own; for a client, the one to trust."""
    key: Path | None = None


def require_protection(address: str, security: Security) -> None:
    if not _is_local(address) and not security.token:
        raise InputError(f"{address} is not a loopback address, so it needs a token: give --token-file")


def _is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return address.startswith("unix:") or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def serve(service: str, methods: Iterable[Callable[[Any], Any]], address: str, security: Security) -> tuple[Any, str]:
    """Starts a server of these one-argument methods. Returns it, and its address with any port 0 filled in."""
    require_protection(address, security)
    handlers = {each.__name__: grpc.unary_unary_rpc_method_handler(_handler(each, security.token)) for each in methods}
    server = grpc.server(
        ThreadPoolExecutor(_THREADS), [grpc.method_handlers_generic_handler(service, handlers)], options=_OPTIONS
    )
    try:
        if security.certificate and security.key:
            pair = read_text(security.key).encode(), read_text(security.certificate).encode()
            port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        causes = "it is in use or not an address of this machine" + ", or the certificate is bad" * bool(security.key)
        raise ToolError(f"cannot listen on {address}: {causes}") from None
    server.start()
    return server, address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"


def _handler(method: Callable[[Any], Any], token: str) -> Callable[[bytes, Any], bytes]:
    (shape,) = (hint for name, hint in get_type_hints(method).items() if name != "return")

    def handle(body: bytes, context: Any) -> bytes:
        offered = dict(context.invocation_metadata()).get("token-bin", b"")
        if token and not hmac.compare_digest(offered, token.encode()):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong: set EPIC_TOKEN")
        try:
            answer = method(msgspec.json.decode(body, type=shape))
        except (msgspec.DecodeError, InputError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except EpicError as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return msgspec.json.encode(answer)

    return handle


class Unreachable(ToolError):
    """Worth trying again."""


class Client:
    def __init__(self, service: str, address: str, security: Security) -> None:
        self._service, self.address, self._metadata = service, address, (("token-bin", security.token.encode()),)
        if security.certificate:
            trusted = grpc.ssl_channel_credentials(read_text(security.certificate).encode())
            self._channel = grpc.secure_channel(address, trusted, _OPTIONS + _RECONNECT)
        else:
            self._channel = grpc.insecure_channel(address, _OPTIONS + _RECONNECT)

    def call(self, method: str, request: Any, shape: Any, seconds: float) -> Any:
        stub = self._channel.unary_unary(f"/{self._service}/{method}")
        try:
            answer = stub(msgspec.json.encode(request), timeout=seconds, metadata=self._metadata, wait_for_ready=True)
        except grpc.RpcError as error:
            name = f"the {self._service.rpartition('.')[2].lower()} at {self.address}"
            if error.code() in (
                grpc.StatusCode.DEADLINE_EXCEEDED,
                grpc.StatusCode.UNAVAILABLE,
                grpc.StatusCode.CANCELLED,
            ):
                raise Unreachable(f"no answer from {name}") from None
            kind = InputError if error.code() == grpc.StatusCode.INVALID_ARGUMENT else ToolError
            raise kind(f"{name} refused: {error.details()}") from None
        return msgspec.json.decode(answer, type=shape)

    def insist(
        self, method: str, request: Any, shape: Any, seconds: float, patience: float, gives_up: Callable[[], bool]
    ) -> Any:
        """Repeats a request that has no answer within `patience`, which bridges a restart of the server."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self.call(method, request, shape, max(min(deadline - time.monotonic(), patience), 0.1))
            except Unreachable:
                if time.monotonic() >= deadline or gives_up():
                    raise
                time.sleep(0.05)
