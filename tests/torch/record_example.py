"""Runs the example, and then records every tensor that it holds, as PyTorch alone gathers them.

record_example.py RECORD.pt SCRIPT ARGUMENT...
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

record, script = sys.argv[1:3]
del sys.argv[:2]
destroy, dist.destroy_process_group = dist.destroy_process_group, lambda: None
names, status = {"__name__": "__main__"}, 0
try:
    exec(compile(Path(script).read_text(), script, "exec"), names)
except SystemExit as stop:
    status = stop.code

tensors = {f"model/{name}": tensor for name, tensor in names["model"].state_dict().items()}
for name, parameter in names["model"].named_parameters():
    for key, tensor in names["optimizer"].state[parameter].items():
        tensors[f"optimizer/{name}/{key}"] = tensor
wholes = {
    n: each.full_tensor() if isinstance(each, DTensor) else each for n, each in tensors.items()
}
if dist.get_rank() == 0:
    torch.save(wholes, record)
dist.barrier()  # torchrun ends the other ranks as soon as one exits with a failure.
destroy()
sys.exit(status)
