"""What the profiler and the Flight Recorder see, on each of two ranks. Dumps go to directories under the argument."""

import json
import os
import pickle
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import epic.torch  # noqa: F401

dist.init_process_group("epic")
gloo, rank, c10d = dist.new_group(backend="gloo"), dist.get_rank(), torch._C._distributed_c10d
data = torch.ones(2, 3)


def place(incident):
    directory = Path(sys.argv[1], incident)
    directory.mkdir(exist_ok=True)
    return directory / "trace_"


def calls(group):
    dist.all_reduce(data.bfloat16(), group=group)
    dist.broadcast(data.long(), 0, group)
    dist.all_gather([data.clone(), data.clone()], data, group)
    dist.reduce(data.bool(), 0, group=group)


dist.all_gather([torch.empty(1), torch.empty(2)], torch.ones(1 + rank))
dist.reduce_scatter(torch.empty(1 + rank), [torch.ones(1), torch.ones(2)])
dist.gather(data, None if rank else [data.clone(), data.clone()])
(dist.recv if rank else dist.send)(data, 1 - rank)
dist.barrier()
Path(f"{place('healthy')}{rank}.json").write_bytes(c10d._dump_fr_trace_json())

work = None if rank else dist.all_reduce(data, async_op=True)
Path(f"{place('late')}{rank}").write_bytes(c10d._dump_fr_trace())
active = pickle.loads(c10d._dump_fr_trace(onlyActive=True))["entries"]
assert [each["profiling_name"] for each in active] == ["epic:all_reduce"] * (1 - rank)
dist.barrier(gloo)
(work or dist.all_reduce(data, async_op=True)).wait()

with torch.profiler.profile(record_shapes=True) as profile:
    calls(None)
    with torch.profiler.record_function("afterwards"):
        calls(gloo)
events = {
    name: [each for each in profile.events() if each.name.startswith(name)] for name in ("epic:", "gloo:", "after")
}
ours, theirs = (
    [(each.name[5:], each.input_shapes, each.is_async) for each in events[name]] for name in ("epic:", "gloo:")
)
assert ours == theirs and len(ours) == 4
assert all(each.time_range.end <= events["after"][0].time_range.start for each in events["epic:"])

for dump in (pickle.loads(c10d._dump_fr_trace()), json.loads(c10d._dump_fr_trace_json())):
    entries = dump["entries"]
    assert [each["record_id"] for each in entries] == list(range(len(entries)))
    for ours, theirs in zip(entries[-8:-4], entries[-4:], strict=True):
        assert ours.keys() == theirs.keys() and ours["pg_id"] != theirs["pg_id"] and ours["state"] == "completed"
        assert ours["profiling_name"] == theirs["profiling_name"].replace("gloo", "epic")
        assert (ours["input_sizes"], ours["input_dtypes"]) == (theirs["input_sizes"], theirs["input_dtypes"])
        assert ours.get("frames") == theirs.get("frames") or ours["frames"][:-1] == theirs["frames"][:-1]
    assert (
        int(dump["pg_status"]["0"]["last_completed_collective"])
        == dist.group.WORLD._get_sequence_number_for_group()
        == 9
    )

os.environ["TORCH_FR_DUMP_TEMP_FILE"] = str(place("failed"))
with pytest.raises(RuntimeError, match="ranks disagree"):
    dist.all_reduce(torch.ones(4 + rank), group=dist.new_group(timeout=timedelta(seconds=100)))
dist.barrier(gloo)
dist.destroy_process_group()
print("done")
