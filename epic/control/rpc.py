"""gRPC without protobuf, which would tie a rank's process to one version of it: typed methods with JSON bodies."""

from __future__ import annotations

import hmac
import ipaddress
import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints
from urllib.parse import quote, unquote

import msgspec

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # It would print into the user's program.
import grpc

from epic.support.encoding import encode_json
from epic.support.errors import EpicError, InputError, ToolError
from epic.support.files import read_text

_OPTIONS = [("grpc.max_receive_message_length", 64 << 20), ("grpc.enable_http_proxy", 0), ("grpc.so_reuseport", 0)]
_RECONNECT = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 500)]
_RECONNECT += [("grpc.client_idle_timeout_ms", 10_000)]  # Or it would dial a server that has gone for half an hour.
_THREADS = 64
_CLAIM = "claim"
_HANDOVER_SECONDS = 1.0
_RETRY_SECONDS = 0.05
_UNTRUSTED = re.compile(r"CERTIFICATE_VERIFY_FAILED|Peer name|verification check failed|Hostname Verification", re.I)


@dataclass(frozen=True)
class Security:
    token: str = ""
    certificate: Path | None = None
    """A server's own; for a client, the one to trust."""
    key: Path | None = None
    source: str = "EPIC_MANAGER_CA"
    """Where a client's user names that certificate."""


def require_protection(address: str, security: Security, *, needs_tls: bool = False) -> None:
    if not is_local(address) and not security.token:
        raise InputError(f"{address} is not a loopback address, so it needs a token: give --token-file")
    if needs_tls and not is_local(address) and not security.certificate:
        raise InputError(f"{address} is not a loopback address, so it needs TLS: give --tls-cert and --tls-key")


def is_local(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return address.startswith("unix:") or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def unix_address(path: str | Path) -> str:
    """gRPC takes an address for a URI."""
    return f"unix:{quote(os.fsencode(path))}"


def _target(address: str) -> str:
    """People also write a path as it is."""
    return unix_address(unquote(address.removeprefix("unix:"))) if address.startswith("unix:") else address


def serve(
    service: str, methods: Iterable[Callable[[Any], Any]], address: str, security: Security, rival: str = ""
) -> tuple[Any, str]:
    """Starts a server of these one-argument methods. Returns it, and its address with any port 0 filled in.

    With `rival`, one client at a time can `claim` it, and that is what the others are told.
    """
    require_protection(address, security)
    handlers = {each.__name__: grpc.unary_unary_rpc_method_handler(_handler(each, security.token)) for each in methods}
    if rival:
        handlers[_CLAIM] = grpc.unary_stream_rpc_method_handler(_claim_handler(rival, security.token))
    server = grpc.server(
        ThreadPoolExecutor(_THREADS), [grpc.method_handlers_generic_handler(service, handlers)], options=_OPTIONS
    )
    try:
        if security.certificate and security.key:
            pair = read_text(security.key).encode(), read_text(security.certificate).encode()
            port = server.add_secure_port(_target(address), grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(_target(address))
    except RuntimeError:
        raise ToolError(f"cannot listen on {address}: {_why_not_listening(address, security)}") from None
    server.start()
    return server, address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"


def _why_not_listening(address: str, security: Security) -> str:
    """gRPC does not say, so this tries the same by other means."""
    try:
        if security.certificate:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(security.certificate, security.key, password="")
        if address.startswith("unix:"):
            with socket.socket(socket.AF_UNIX) as probe:
                probe.bind(path := unquote(address.removeprefix("unix:")))
            os.unlink(path)
        else:
            host, _, port = address.rpartition(":")
            family = socket.AF_INET6 if "[" in host else socket.AF_INET
            socket.create_server((host.strip("[]"), int(port)), family=family).close()
    except ssl.SSLError:
        return f"{security.certificate} and {security.key} are not a certificate and its unencrypted key, in PEM"
    except OSError as error:
        return os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    except (ValueError, OverflowError):
        return "it is neither HOST:PORT nor unix:PATH"
    return "gRPC refused, and the cause is unknown"


def _require_token(context: Any, token: str) -> None:
    offered = dict(context.invocation_metadata()).get("token-bin", b"")
    if token and not hmac.compare_digest(offered, token.encode()):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong: set EPIC_TOKEN")


def _claim_handler(rival: str, token: str) -> Callable[[bytes, Any], Iterator[bytes]]:
    """A claim is a call that stays open, so it ends with its client, however that ends."""
    claimed = threading.Lock()

    def handle(_: bytes, context: Any) -> Iterator[bytes]:
        _require_token(context, token)
        if not claimed.acquire(timeout=_HANDOVER_SECONDS):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, rival)
        try:
            ended = threading.Event()
            if context.add_callback(ended.set):
                yield b""
                ended.wait()
        finally:
            claimed.release()

    return handle


def _handler(method: Callable[[Any], Any], token: str) -> Callable[[bytes, Any], bytes]:
    (shape,) = (hint for name, hint in get_type_hints(method).items() if name != "return")

    def handle(body: bytes, context: Any) -> bytes:
        _require_token(context, token)
        try:
            answer = method(msgspec.json.decode(body, type=shape))
        except (msgspec.DecodeError, InputError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (EpicError, OSError) as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return encode_json(answer)

    return handle


class Unreachable(ToolError):
    """Worth trying again."""


class Unable(ToolError):
    """The server took the request and failed at it, as when its own servers are down. A later try may succeed."""


def _trusted(path: Path, source: str) -> Any:
    try:
        text = read_text(path)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except InputError as error:
        raise InputError(f"{source} must name a certificate: {error}") from None
    except ssl.SSLError:
        raise InputError(f"{source} must name a certificate: {path} holds none in PEM") from None
    return grpc.ssl_channel_credentials(text.encode())


class Client:
    def __init__(self, service: str, address: str, security: Security) -> None:
        self._service, self._security, self._metadata = service, security, (("token-bin", security.token.encode()),)
        self._name = f"the {service.rpartition('.')[2].lower()} at {address}"
        if security.certificate:
            self._channel = grpc.secure_channel(
                _target(address), _trusted(security.certificate, security.source), _OPTIONS + _RECONNECT
            )
        else:
            self._channel = grpc.insecure_channel(_target(address), _OPTIONS + _RECONNECT)

    def call(self, method: str, request: Any, shape: Any, seconds: float, connecting: float | None = None) -> Any:
        """Every request must bear repeating. It tries to connect for `connecting` seconds, by default all of them."""
        stub, start = self._channel.unary_unary(f"/{self._service}/{method}"), time.monotonic()
        left = seconds
        while True:
            try:
                answer = stub(encode_json(request), timeout=left, metadata=self._metadata)
                return msgspec.json.decode(answer, type=shape)
            except grpc.RpcError as error:
                failure, waited = self._failure(error), time.monotonic() - start + _RETRY_SECONDS
            if not isinstance(failure, Unreachable) or waited + _RETRY_SECONDS >= (connecting or seconds):
                raise failure
            time.sleep(_RETRY_SECONDS)
            left = seconds - waited

    def insist(
        self, method: str, request: Any, shape: Any, seconds: float, patience: float, gives_up: Callable[[], bool]
    ) -> Any:
        """Repeats a request that has no answer within `patience`, which bridges a restart of the server."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return self.call(method, request, shape, max(min(deadline - time.monotonic(), patience), 0.1))
            except Unreachable:
                if time.monotonic() + 2 * _RETRY_SECONDS >= deadline or gives_up():
                    raise

    def claim(self, seconds: float) -> Any:
        """Returns a call that `is_active()` while this client is the server's only master."""
        stream = self._channel.unary_stream(f"/{self._service}/{_CLAIM}")(b"", metadata=self._metadata)
        deadline = threading.Timer(seconds, stream.cancel)
        deadline.start()
        try:
            next(stream)
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            deadline.cancel()
        return stream

    def _failure(self, error: Any) -> EpicError:
        code, details = error.code(), error.details() or ""
        if code in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED):
            return Unreachable(f"no answer from {self._name} in time, and the cause is unknown")
        if code != grpc.StatusCode.UNAVAILABLE:
            kinds = {grpc.StatusCode.INVALID_ARGUMENT: InputError, grpc.StatusCode.FAILED_PRECONDITION: Unable}
            return kinds.get(code, ToolError)(f"{self._name} refused: {details}")
        cause, trusted = details.rpartition("last error: ")[2], self._security.certificate
        source = self._security.source
        if trusted and _UNTRUSTED.search(cause):
            return InputError(f"{trusted} ({source}) does not vouch for {self._name}: {cause}")
        if re.search("handshake|socket closed|connection reset", cause, re.I):
            cause += f"; if it has no TLS, unset {source}" if trusted else f"; if it has TLS, set {source}"
        return Unreachable(f"no answer from {self._name}: {cause}")
