"""A communicator's handle under several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import epic


class SlowToAbort:
    """The C library, in which an abort stops just after it has been given the handle."""

    def __init__(self, real):
        self._real, self.order = real, []
        self.has_begun, self.may_go_on = threading.Event(), threading.Event()

    def __getattr__(self, name):
        return getattr(self._real, name)

    def epic_abort(self, handle):
        self.has_begun.set()
        assert self.may_go_on.wait(60)
        self.order.append("abort" if handle else "nothing")

    def epic_close(self, handle):
        self.order.append("close")
        self._real.epic_close(handle)


def test_closing_waits_for_an_abort_that_has_begun(cluster):
    communicator = epic.connect(rank=0, size=1, group="alone", manager=cluster().address, timeout=60)
    comm = communicator._comm
    comm._c = slow = SlowToAbort(comm._c)
    with ThreadPoolExecutor(2) as pool:
        aborting = pool.submit(communicator.abort)
        assert slow.has_begun.wait(60)
        closing = pool.submit(communicator.close)
        wait([closing], 0.5)
        slow.may_go_on.set()
        aborting.result(), closing.result()
    comm.abort()  # As by a thread that still holds the communicator of a group that has been formed anew.
    assert slow.order == ["abort", "close", "nothing"]
