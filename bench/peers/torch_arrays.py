"""Prints the median seconds of DTensor's reshards, or of Distributed Checkpoint's work.

torchrun --standalone --nproc-per-node 2 torch_arrays.py reshard
torchrun --standalone --nproc-per-node 2 torch_arrays.py checkpoint FOLDER
"""

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any

import timing
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Shard

measure = partial(timing.measure, barrier=dist.barrier)


def sharded(mesh: DeviceMesh, side: int, axis: int) -> DTensor:
    shape = [side, side]
    shape[axis] //= mesh.size()
    return DTensor.from_local(torch.rand(shape), mesh, [Shard(axis)])


def to_columns(rows: DTensor) -> torch.Tensor:
    return rows.redistribute(placements=[Shard(1)]).to_local()


def reshard(mesh: DeviceMesh) -> None:
    for side, repeats in (8192, 7), (64, 101):
        move = partial(to_columns, sharded(mesh, side, 0))
        measure(f"rows_to_columns_{side}", move, repeats=repeats)


def checkpoint(mesh: DeviceMesh, folder: Path) -> None:
    pending: list[Any] = []

    def clear() -> None:
        while pending:
            pending.pop().result()
        dist.barrier()
        if dist.get_rank() == 0:
            shutil.rmtree(folder, ignore_errors=True)

    drop_pages = partial(timing.drop_pages, folder)
    rows, columns = ({f"w{i}": sharded(mesh, 4096, axis) for i in range(16)} for axis in (0, 1))
    measure("save", lambda: save(rows, checkpoint_id=folder), clear)
    measure("restore", lambda: load(rows, checkpoint_id=folder), drop_pages)
    measure("restore_as_columns", lambda: load(columns, checkpoint_id=folder), drop_pages)
    background: Any = dist.new_group()
    begin = partial(async_save, rows, checkpoint_id=folder, process_group=background)
    measure("async_stall", lambda: pending.append(begin()), clear)
    clear()


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    match sys.argv[1:]:
        case ["reshard"]:
            reshard(mesh)
        case ["checkpoint", folder]:
            checkpoint(mesh, Path(folder) / "dcp")
        case _:
            sys.exit(__doc__)
    dist.destroy_process_group()
    # PyTorch at times aborts as the interpreter ends, which would lose the whole comparison.
    os._exit(0)


if __name__ == "__main__":
    main()
