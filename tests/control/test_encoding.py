"""The manager's threads answer several ranks with the same objects."""

import subprocess
import sys

ENCODED_TWICE = """
import gc, threading
from epic.ir.host import Rule
from epic.ir.types import Algorithm, DType, Kind, Operator
from epic.support.encoding import encode_json

rule = Rule(Kind.BARRIER, DType.INT32, Operator.SUM, Algorithm.TREE, 0, 0)
other = threading.Thread(target=encode_json, args=(rule,))

class Interruption:
    def __del__(self):
        other.start()
        other.join(0.5)

gc.disable()
cycle = Interruption()
cycle.cycle, cycle = cycle, None
kept = [{} for _ in range(1000)]  # Makes a collection due, and leaves no dict to be reused without one.
gc.enable()
encode_json(rule)
gc.collect()
other.join()
del rule
gc.collect()
"""


def test_two_threads_encode_one_object():
    subprocess.run([sys.executable, "-X", "dev", "-c", ENCODED_TWICE], check=True, timeout=60)
