"""A replacement that dies where its first argument says. With more, it is the spare of examples/migrate.py."""

import os
import runpy
import signal
import sys
import threading
import time
from pathlib import Path

import epic
from epic.control.client.participant import Participant
from epic.control.messages import Stage
from epic.runtime.collectives import Collectives

fate, *arguments = sys.argv[1:]
broadcast, report = Collectives.broadcast, Participant.report


def die():
    print("dying", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def die_in_an_array(pair, chunk):
    """In the first that is too long for a manifest, once some of its bytes have come."""

    def watch():
        while not chunk[:64].any():
            time.sleep(0.0005)
        die()

    if pair.rank == 0 or len(chunk) < 16384:
        return broadcast(pair, chunk)
    chunk[:] = 0
    watcher = threading.Thread(target=watch)
    watcher.start()
    broadcast(pair, chunk)
    watcher.join()


def die_for_voting(self, stage, *more, **options):
    """Every rank of the old group has voted by now, and this vote would commit."""
    if self.part.is_replacement and stage is Stage.VOTED:
        die()
    report(self, stage, *more, **options)


if fate == "transfer":
    Collectives.broadcast = die_in_an_array
elif fate == "vote":
    Participant.report = die_for_voting
else:
    epic.take_over = sys.exit

if arguments:
    sys.argv[1:] = arguments
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "migrate.py"), run_name="__main__")
else:
    print("ready", flush=True)
    epic.take_over(group="job")
