"""What the P4Runtime client makes of a write that fails, against a stand-in server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from epic.ir.entries import MulticastGroup, Replica, SwitchEntries
from epic.support.errors import ToolError
from tests.support.common import need

OK, NOT_FOUND, ALREADY_EXISTS = 0, 5, 6
THREE_GROUPS = SwitchEntries(multicast=[MulticastGroup(number, [Replica(1, 1)]) for number in (1, 2, 3)])
pytestmark = pytest.mark.timeout(120)


@pytest.fixture
def switch_that_reports(tmp_path):
    """Its first write fails with these details. Returns the client, and the group ids of each write."""
    need(modules=["p4runtime_sh"])
    import grpc
    from p4.v1 import p4runtime_pb2, p4runtime_pb2_grpc

    from epic.control.agents.p4runtime import P4RuntimeSwitch

    class Servicer(p4runtime_pb2_grpc.P4RuntimeServicer):
        def StreamChannel(self, requests, _):
            """Nobody is primary, but an earlier client had an id that no clock reaches."""
            for request in requests:
                bid = request.arbitration.election_id
                code = OK if (bid.high, bid.low) >= (7, 9) else NOT_FOUND
                answer = {"status": {"code": code}, "election_id": {"high": 7, "low": 9}}
                yield p4runtime_pb2.StreamMessageResponse(arbitration=answer)

        def Write(self, request, context):
            assert (request.election_id.high, request.election_id.low) == (7, 10)
            rows = (each.entity.packet_replication_engine_entry.multicast_group_entry for each in request.updates)
            writes.append([row.multicast_group_id for row in rows])
            if len(writes) == 1:
                context.set_trailing_metadata(metadata)
                context.abort(grpc.StatusCode.UNKNOWN, "the batch failed")
            return p4runtime_pb2.WriteResponse()

    def reporting(details):
        metadata.extend([] if details is None else [("grpc-status-details-bin", details)])
        return client, writes

    writes, metadata, server, address = [], [], grpc.server(ThreadPoolExecutor(2)), f"unix:{tmp_path}/switch"
    p4runtime_pb2_grpc.add_P4RuntimeServicer_to_server(Servicer(), server)
    server.add_insecure_port(address)
    server.start()
    client = P4RuntimeSwitch(address, 1)
    yield reporting
    client.close()
    server.stop(0)


def verdicts(*codes):
    from google.rpc import status_pb2
    from p4.v1 import p4runtime_pb2

    status = status_pb2.Status()
    for code in codes:
        status.details.add().Pack(p4runtime_pb2.Error(canonical_code=code, message="why"))
    return status.SerializeToString()


def test_a_partly_refused_batch_is_taken_back(switch_that_reports):
    client, writes = switch_that_reports(verdicts(OK, ALREADY_EXISTS, OK))
    with pytest.raises(ToolError, match="cannot install multicast group 2: ALREADY_EXISTS: why"):
        client.install(THREE_GROUPS)
    assert writes == [[1, 2, 3], [1, 3]]


def test_a_removal_passes_over_what_is_already_gone(switch_that_reports):
    client, writes = switch_that_reports(verdicts(OK, NOT_FOUND, OK))
    client.remove(THREE_GROUPS)
    assert writes == [[1, 2, 3]]


@pytest.mark.parametrize("details", [None, b"\xff", (), (OK, OK, OK), (OK, OK, OK, NOT_FOUND)], ids=str)
def test_details_that_explain_nothing_leave_the_failure_as_it_is(details, switch_that_reports):
    client, _ = switch_that_reports(verdicts(*details) if isinstance(details, tuple) else details)
    with pytest.raises(ToolError, match="cannot remove the entries: UNKNOWN: the batch failed"):
        client.remove(THREE_GROUPS)


def test_a_write_that_is_cut_short_leaves_no_group_without_its_mark(switch_that_reports):
    from epic.control.agents.p4runtime_messages import message

    client, writes = switch_that_reports(verdicts(ALREADY_EXISTS))
    group = {"multicast_group_entry": {"multicast_group_id": 4}}
    entities = [message("Entity", packet_replication_engine_entry=group), message("Entity", table_entry={})]
    assert list(client._write("INSERT", entities)) == [1]
    client._write("DELETE", entities)
    assert writes == [[0], [4], [4], [0]]  # A table entry shows as group 0.
