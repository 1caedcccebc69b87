"""Runs test cases on several ranks. They are forked, so that PyTorch is imported only once."""

import importlib.metadata
import importlib.util
import io
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile
import unittest
from pathlib import Path


def require(*modules):
    """Exits with the status of a skipped test, unless there are a current PyTorch and these."""
    missing = [name for name in ("torch", *modules) if not importlib.util.find_spec(name)]
    if missing or [int(n) for n in importlib.metadata.version("torch").split(".")[:2]] < [2, 8]:
        print(f"skipped: {sys.executable} lacks {', '.join(missing) or 'a current PyTorch'}")
        sys.exit(77)


require("h5py", "safetensors")

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, distribute_tensor

COUNT = 4


def bits(tensor):
    whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return whole.detach().cpu().contiguous().flatten().view(torch.uint8).tolist()


def numbers(*shape, dtype=torch.float32):
    return torch.arange(1, torch.Size(shape).numel() + 1).reshape(shape).to(dtype)


def placed(tensor, mesh, *placements):
    """PyTorch's own split of a tensor that every rank has, in memory of its own."""
    return distribute_tensor(tensor.clone(), mesh, placements, src_data_rank=None)


class Case(unittest.TestCase):
    def path(self, name="file.h5"):
        folder = Case.root / self.id()
        folder.mkdir(exist_ok=True)
        return folder / name

    def on_first_rank(self, action):
        dist.barrier()
        if self.rank == 0:
            action()
        dist.barrier()

    def flip_a_bit_of(self, path, tensor):
        def flip():
            data = bytearray(path.read_bytes())
            data[data.index(bytes(bits(tensor)))] ^= 4
            path.write_bytes(data)

        self.on_first_rank(flip)

    def assert_same(self, found, expected):
        self.assertEqual((found.dtype, found.shape), (expected.dtype, expected.shape))
        self.assertTrue(bits(found) == bits(expected), f"{found}\nis not\n{expected}")


def _rank(rank, root, module):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", init_method=f"file://{root}/store", rank=rank, world_size=COUNT)
    Case.rank, Case.root = rank, Path(root)
    Case.line = DeviceMesh("cpu", list(range(COUNT)))
    Case.grid = DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("data", "model"))
    Case.three = DeviceMesh("cpu", [1, 2, 3])
    Case.stages = DeviceMesh("cpu", [0, 1]), DeviceMesh("cpu", [2, 3])
    report = sys.stderr if rank == 0 else io.StringIO()
    runner = unittest.TextTestRunner(report, verbosity=2, failfast=True)
    passed = unittest.main(module, testRunner=runner, exit=False).result.wasSuccessful()
    if not passed and rank > 0:
        print(f"\nrank {rank}:", report.getvalue().partition("=" * 70)[2], file=sys.stderr)
    if passed:
        dist.barrier()
    sys.stderr.flush()
    os._exit(0 if passed else 1)


def main(module):
    with tempfile.TemporaryDirectory() as root:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=_rank, args=(rank, root, module)) for rank in range(COUNT)]
        for each in ranks:
            each.start()
        multiprocessing.connection.wait([each.sentinel for each in ranks])
        for each in ranks:
            each.join(10)
            each.kill()
        sys.exit(any(each.exitcode != 0 for each in ranks))
