"""DistributedDataParallel on any backend: epicc launch --ranks 4 -- python examples/train_ddp.py"""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from training import make_model, parse_arguments, train

import epic.torch  # noqa: F401  (registers the backend)

arguments = parse_arguments()
dist.init_process_group(arguments.backend)
model = DistributedDataParallel(make_model(arguments.width))
train(model, arguments)
if arguments.save and dist.get_rank() == 0:
    torch.save(model.module.state_dict(), arguments.save)
# Lets Gloo's threads drop their last tensors, which aborts the process if Python is already exiting.
dist.barrier()
dist.destroy_process_group()
