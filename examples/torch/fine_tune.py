"""Fine-tunes a Hugging Face model on a text file with FSDP2, and survives being preempted.

    torchrun --nproc-per-node 2 fine_tune.py HuggingFaceTB/SmolLM2-135M-Instruct text.txt run

Run it again, on any number of ranks, to resume. run/export is then a folder for from_pretrained.
Under srun or mpirun, first export MASTER_ADDR and MASTER_PORT, where the first rank will listen.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import tessera
import tessera.torch as tt
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
parser.add_argument("text", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--length", type=int, default=128, help="tokens in each rank's sequence")
arguments = parser.parse_args()

# torchrun's variables, from mpirun's or else srun's. An inner launcher inherits the outer one's.
for name, *others in (
    ("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"),
    ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS"),
    ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"),
):
    for other in filter(os.environ.__contains__, others):
        os.environ.setdefault(name, os.environ[other])

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, rank_count = dist.get_rank(), dist.get_world_size()

tokenizer = AutoTokenizer.from_pretrained(arguments.model)
tokens = torch.tensor(tokenizer.encode(arguments.text.read_text()), device=device)
model: Any = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).train()
for layer in model.model.layers:
    fully_shard(layer)
fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)


class Training:
    """The model and the optimizer, under names that do not depend on the ranks."""

    def state_dict(self) -> dict[str, Any]:
        return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )


def say(text: str) -> None:
    if rank == 0:
        print(text, flush=True)


with tt.Manager(Training(), arguments.folder, every_steps=20, keep_last=2) as manager:
    say(f"starting after step {manager.step}, on {rank_count} ranks")
    for step in range(manager.step + 1, arguments.steps + 1):
        generator = torch.Generator().manual_seed(step * rank_count + rank)
        start = int(torch.randint(len(tokens) - arguments.length, (), generator=generator))
        batch = tokens[None, start : start + arguments.length]
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        say(f"step {step}: loss {loss.item():.3f}")
        if reason := manager.end_step(step):
            say(f"saved step {step} and stopped: {reason}")
            sys.exit(tessera.EXIT_PREEMPTED)
    manager.save(max(arguments.steps, manager.step))

export = arguments.folder / "export"
export.mkdir(exist_ok=True)
tt.save(model, export / "model.safetensors", dtype=torch.bfloat16)
if rank == 0:
    model.config.dtype = torch.bfloat16
    for part in (model.config, model.generation_config, tokenizer):
        part.save_pretrained(export)
dist.destroy_process_group()
