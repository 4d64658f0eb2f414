"""FSDP2 on any backend: epicc launch --ranks 4 -- python examples/train_fsdp2.py"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from training import make_model, parse_arguments, train

import epic.torch  # noqa: F401  (registers the backend)

arguments = parse_arguments()
dist.init_process_group(arguments.backend)
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = make_model(arguments.width)
for module in (*(layer for layer in model if isinstance(layer, torch.nn.Linear)), model):
    fully_shard(module, mesh=mesh)
train(model, arguments)
weights = {name: shard.full_tensor() for name, shard in model.state_dict().items()}
if arguments.save and dist.get_rank() == 0:
    torch.save(weights, arguments.save)
# Lets Gloo's threads drop their last tensors, which aborts the process if Python is already exiting.
dist.barrier()
dist.destroy_process_group()
