"""A session with bf_switchd, through the SDE's own Python client, which has no deadlines and obeys http_proxy."""

from __future__ import annotations

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from epic.support.errors import ToolError
from epic.targets.connection import Disconnected
from epic.targets.tofino.setup_tofino import Unsuitable

NOT_FOUND, ALREADY_EXISTS = 5, 6  # As in google.rpc.Code.
_CALL_SECONDS, _LOAD_SECONDS, _SUBSCRIBE_SECONDS = 50, 300, 2
_NO_PROGRAM = "$SHARED"  # The name under which the driver then offers its own tables.
_DEVICE = 0  # The client can bind to a program on no other.
_PROGRAM, _PIPELINE = "epicc", "pipe"


def load_client() -> Any:
    try:
        client = import_module("bfrt_grpc.client")
    except ImportError as error:
        raise ToolError(
            f"cannot import the SDE's BF Runtime client: {error}: put bfrt_grpc and what it needs on PYTHONPATH"
        ) from None
    except TypeError as error:  # That is how protobuf refuses modules that an old protoc generated.
        raise ToolError(
            f"cannot import the SDE's BF Runtime client: {str(error).splitlines()[0]} "
            "Install the version of protobuf that the SDE was built with"
        ) from None
    logging.getLogger("bfruntime_grpc_client").setLevel(logging.WARNING)  # It would print at each try to connect.
    return client


class Session:
    def __init__(self, client: Any, address: str) -> None:
        self.client, self._address = client, address
        os.environ["no_grpc_proxy"] = address.rpartition(":")[0].strip("[]")  # noqa: SIM112
        deadline = time.monotonic() + _CALL_SECONDS
        while not self._subscribe():
            self.close()
            if time.monotonic() >= deadline:
                raise Disconnected(f"no BF Runtime server answers at {address}")

    @property
    def is_open(self) -> bool:
        return bool(self._interface.stream_recv_thread.is_alive())

    def close(self) -> None:
        self._interface.stream.cancel()  # Otherwise the client waits for the server to end it.
        self._interface.tear_down_stream()

    def program(self) -> Any:
        """The client's description of it, or None if the switch has none."""
        with self.reporting("ask for the switch's program"):
            info = self._interface.bfrt_info_get()
        return None if info.p4_name_get() == _NO_PROGRAM else info

    def load(self, compiled: Path, chip: str, pipes: int) -> None:
        client, pipe = self.client, compiled / _PIPELINE
        profile = client.ProfileInfo(_PIPELINE, str(pipe / "context.json"), str(pipe / f"{chip}.bin"), [*range(pipes)])
        config = client.ForwardingConfig(_PROGRAM, str(compiled / "bfrt.json"), [profile])
        action = client.bfruntime_pb2.SetForwardingPipelineConfigRequest.VERIFY_AND_WARM_INIT_BEGIN_AND_END
        with self.reporting("load the program"):
            if not self._interface.send_set_forwarding_pipeline_config_request(action, "", [config]):
                raise Disconnected("cannot load the program: the driver does not say that it has finished")

    def bind(self, info: Any) -> None:
        """The driver lets one client at a time do so, until that client's stream ends."""
        with self.reporting("become the switch's controller"):
            try:
                self._interface.bind_pipeline_config(info.p4_name_get())
            except self.client.BfruntimeRpcException as error:
                if error.grpc_error_get().code().name == "ALREADY_EXISTS":
                    raise ToolError(f"the switch at {self._address} obeys another controller") from None
                raise

    @contextmanager
    def reporting(self, action: str) -> Iterator[None]:
        """The driver has given a verdict only if it reports on single updates."""
        try:
            yield
        except (Unsuitable, self.client.BfruntimeRpcException) as error:
            cause: Any = error.__cause__ if isinstance(error, Unsuitable) else error
            if isinstance(cause, self.client.BfruntimeRpcException) and not cause.sub_errors_get():
                failure = cause.grpc_error_get()
                raise Disconnected(f"cannot {action}: {failure.code().name}: {failure.details()}") from None
            raise ToolError(f"cannot {action}: {' '.join(str(error).split())[:2000]}") from None
        except (AssertionError, RuntimeError) as error:  # The client's way to fail at reading a failure.
            raise Disconnected(f"cannot {action}: the driver's answer makes no sense: {error!r}") from None

    def _subscribe(self) -> bool:
        # The driver keeps an id until it notices that its client has gone, so each session has another.
        client_id = 1 + secrets.randbelow((1 << 24) - 1)
        self._interface = self.client.ClientInterface(self._address, client_id, _DEVICE, perform_subscribe=False)
        stub = self._interface.stub
        for method in ("Write", "Read", "GetForwardingPipelineConfig"):
            setattr(stub, method, partial(getattr(stub, method), timeout=_CALL_SECONDS))
        stub.SetForwardingPipelineConfig = partial(stub.SetForwardingPipelineConfig, timeout=_LOAD_SECONDS)
        self._interface.set_up_stream()
        nothing = self.client.Notifications(False, False, False, False, False)  # They would pile up unread.
        return bool(self._interface.subscribe(nothing, timeout=_SUBSCRIBE_SECONDS, num_tries=1))
