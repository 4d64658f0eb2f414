"""Hugging Face's Trainer on any backend: epicc launch --ranks 2 -- python examples/train_hugging_face.py

It needs `pip install transformers accelerate`. The model is made from a configuration, so nothing is downloaded.
"""

import argparse
import tempfile

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import epic.torch  # noqa: F401  (registers the backend)

parser = argparse.ArgumentParser()
parser.add_argument("--backend", default="epic")
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--save", help="where rank 0 writes the weights")
arguments = parser.parse_args()

# The Trainer refuses a backend that it does not know by name, but it uses a process group that already exists.
dist.init_process_group(arguments.backend)

torch.manual_seed(0)
model = GPT2LMHeadModel(
    GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
)
counting = (torch.arange(256).unsqueeze(1) + torch.arange(16)) % 64
with tempfile.TemporaryDirectory() as scratch:
    settings = TrainingArguments(
        scratch,
        max_steps=arguments.steps,
        optim="sgd",
        learning_rate=0.5,
        use_cpu=True,
        ddp_find_unused_parameters=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    Trainer(model, settings, train_dataset=[{"input_ids": row, "labels": row} for row in counting]).train()

if arguments.save and dist.get_rank() == 0:
    torch.save(model.state_dict(), arguments.save)
# Lets Gloo's threads drop their last tensors, which aborts the process if Python is already exiting.
dist.barrier()
dist.destroy_process_group()
