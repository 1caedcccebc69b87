"""Tensors on one device, in one process: device_test.py cuda, or cpu to try it without a GPU.

On a GPU each case works on a stream that is held back, so a missing wait reads old values.
"""

import contextlib
import sys
import tempfile
import unittest
from pathlib import Path

import ranks  # which skips the test, unless the others can be imported

# isort: split
import h5py
import tessera
import tessera.torch as tt
import torch

DEVICE = sys.argv[1]


def late_numbers():
    """0, 1, 2, ... that a GPU has not yet written when this returns."""
    tensor = torch.zeros(1000, device=DEVICE)
    numbers = torch.arange(1000.0, device=DEVICE)
    if DEVICE == "cuda":
        torch.cuda._sleep(10**8)
    return tensor.add_(numbers)


class OneDevice(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        self.path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "file.h5")
        if DEVICE == "cuda":
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))

    def assert_saved_numbers(self):
        with h5py.File(self.path) as file:
            self.assertEqual(file["w"][()].tolist(), list(range(1000)))

    def test_a_save_and_a_load_follow_the_stream(self):
        tensor = late_numbers()
        tt.save({"w": tensor}, self.path)
        self.assert_saved_numbers()
        target = late_numbers().neg_()
        tt.load({"w": target}, self.path)
        self.assertEqual(ranks.bits(target), ranks.bits(tensor))

    def test_a_write_after_async_save_does_not_reach_the_file(self):
        tensor = late_numbers()
        future = tt.async_save({"w": tensor}, self.path)
        tensor.fill_(-1)
        future.result()
        self.assert_saved_numbers()

    def test_a_transfer_casts(self):
        source, target = late_numbers(), torch.zeros(1000, dtype=torch.float16, device=DEVICE)
        with tt.Transfer({"w": source}, {"w": target}, cast=True) as transfer:
            transfer.run()
        self.assertEqual(target.tolist(), list(range(1000)))

    def test_dlpack_keeps_the_order_both_ways(self):
        with tessera.init(device=DEVICE) as ctx:
            doubled = ctx.from_local(late_numbers()) * 2
            self.assertEqual(torch.from_dlpack(doubled.local).tolist(), list(range(0, 2000, 2)))
            self.assertEqual(torch.from_dlpack(doubled.local).device.type, DEVICE)


if __name__ == "__main__":
    if DEVICE == "cuda" and not torch.cuda.is_available():
        print("skipped: PyTorch sees no GPU")
        sys.exit(77)
    unittest.main(argv=sys.argv[:1], verbosity=2)
