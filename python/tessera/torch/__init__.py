"""Checkpoints and transfers for PyTorch's state dicts. See docs/pytorch.md.

import tessera.torch as tt

tt.save(state, "step-100.h5", step=100)
step = tt.load(state, "step-100.h5")
"""

from ._checkpoint import async_save, load, save
from ._dcp import Reader, Writer
from ._dcp_folder import import_dcp
from ._manager import Manager
from ._transfer import Transfer
from ._tree import PerRank

__all__ = [
    "Manager",
    "PerRank",
    "Reader",
    "Transfer",
    "Writer",
    "async_save",
    "import_dcp",
    "load",
    "save",
]
