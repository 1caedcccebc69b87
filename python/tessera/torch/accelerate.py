"""All that an Accelerator has prepared, as one stateful object.

tt.save(Prepared(accelerator), "step-100.h5", step=100)
tt.load(Prepared(accelerator), "step-100.h5")
"""

import random
from typing import Any

import numpy
import torch
from torch.distributed.checkpoint.state_dict import (
    get_model_state_dict,
    get_optimizer_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)

from .._errors import UnsupportedError
from ._tree import PerRank


def _generators() -> dict[str, Any]:
    states = {
        "python": random.getstate(),
        "numpy": numpy.random.get_state(),
        "torch": torch.get_rng_state(),
    }
    return states | ({"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_available() else {})


def _set_generators(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    numpy.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if "cuda" in states:
        torch.cuda.set_rng_state(states["cuda"])


class Prepared:
    """Stands in for `save_state` and `load_state`, and can be given to a Manager.

    It has the models, optimizers, schedulers, gradient scaler, stateful data loaders, registered
    objects and random generators. On another number of ranks, the generators are left as they are,
    and stateful data loaders are a mismatch. Hooks on `save_state` are not called.
    """

    def __init__(self, accelerator: Any) -> None:
        if accelerator.distributed_type.value in ("DEEPSPEED", "MEGATRON_LM", "XLA"):
            raise UnsupportedError(f"{accelerator.distributed_type.value} keeps its own state")
        self._accelerator = accelerator

    def _parts(self) -> tuple[torch.nn.Module, list[torch.optim.Optimizer]]:
        """One module over all the models, since an optimizer may span several."""
        models = self._accelerator._models
        model = models[0] if len(models) == 1 else torch.nn.ModuleList(models)
        return model, [each.optimizer for each in self._accelerator._optimizers]

    def state_dict(self) -> dict[str, Any]:
        accelerator = self._accelerator
        model, optimizers = self._parts()
        loaders = [each for each in accelerator._dataloaders if each.use_stateful_dataloader]
        return {
            "model": get_model_state_dict(model),
            "optimizers": [get_optimizer_state_dict(model, each) for each in optimizers],
            "schedulers": list(accelerator._schedulers),
            "scaler": accelerator.scaler,
            "registered": list(accelerator._custom_objects),
            "loaders": [PerRank(each) for each in loaders],
            "generators": PerRank(_generators(), optional=True),
            "step": accelerator.step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The load has already given the schedulers and the other stateful objects their parts."""
        model, optimizers = self._parts()
        set_model_state_dict(model, state["model"])
        for optimizer, part in zip(optimizers, state["optimizers"], strict=True):
            set_optimizer_state_dict(model, optimizer, part)
        _set_generators(state["generators"].value)
        self._accelerator.step = state["step"]
