"""Copying a state from one placement to another, such as a trainer's weights to a server's."""

from typing import Any, Self

import torch

from .. import _state
from .._errors import ArgumentError
from . import _shards
from ._job import Group, Job, any_on_gpu, job_of
from ._names import name_of
from ._tree import Tree


def _tensors(job: Job, state: Any) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for leaf in Tree(state, job.rank, job.rank_count).leaves:
        name = name_of(leaf.path)
        if not isinstance(leaf.item, torch.Tensor):
            raise ArgumentError(f"a transfer copies only tensors, and {name!r} is not one")
        if name in tensors:
            raise ArgumentError(f"two keys of the state are both {name!r}")
        if _shards.is_held(leaf.item):
            tensors[name] = leaf.item
    return tensors


def _source(name: str, tensor: torch.Tensor) -> _shards.Shards:
    if _shards.is_partial(tensor):
        raise ArgumentError(f"{name!r} has a reduction pending: redistribute it first")
    return _shards.shards_of(name, tensor)


class Transfer:
    """A planned copy into each tensor of `target` from the one with its keys in `source`.

        transfer = Transfer(trainer.state_dict(), {})  # on the trainer's ranks
        transfer = Transfer({}, server.state_dict())  # on the server's
        transfer.run()

    Making it is collective, and either side may be {} on a rank. With `cast`, dtypes may differ.
    Unless `strict` is False, the target must have all of the source's keys. The plan holds the
    tensors' memory, so update them in place, as optimizers do.
    """

    def __init__(
        self,
        source: Any,
        target: Any,
        *,
        cast: bool = False,
        strict: bool = True,
        group: Group = None,
    ) -> None:
        self._job = job_of(group, "transfer")
        with self._job.turn() as job:
            with job.host.together():
                read = {name: _source(name, each) for name, each in _tensors(job, source).items()}
                targets = {n: _shards.Target(n, each) for n, each in _tensors(job, target).items()}
            written = {name: each.shards for name, each in targets.items()}
            self._targets = list(targets.values())
            self._context = job.context_for(any_on_gpu([*read.values(), *written.values()]))
            # A tensor can be given other memory, which `run` must notice.
            self._memory = [
                (name, block.tensor, block.tensor.data_ptr())
                for name, shards in [*read.items(), *written.items()]
                for block in shards.blocks
            ]
            with (
                job.state_of(read, self._context) as sources,
                job.state_of(written, self._context) as destinations,
            ):
                self._plan = _state.Transfer(sources, destinations, cast=cast, exact=strict)

    def run(self) -> None:
        """Collective. Copies the values as they are now."""
        with self._job.turn() as job:
            with job.host.together():
                for name, tensor, address in self._memory:
                    if tensor.data_ptr() != address:
                        raise ArgumentError(f"{name!r} has other memory now: make a new Transfer")
                job.follow_torch(self._context)
            self._plan.run()
            job.precede_torch(self._context)
            for target in self._targets:
                target.finish()

    def close(self) -> None:
        """Local. Frees the plan, and lets go of the tensors."""
        self._plan.close()
        self._targets, self._memory = [], []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
