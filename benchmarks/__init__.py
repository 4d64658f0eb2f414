"""The measurements behind the manual's results, in a folder for each subject."""

from pathlib import Path

# So that `python -m benchmarks.NAME` finds a benchmark in any of the folders.
__path__ += sorted(str(each.parent) for each in Path(__file__).parent.glob("*/__init__.py"))
