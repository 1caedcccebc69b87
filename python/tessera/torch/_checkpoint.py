"""Saving and loading nested state dicts."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import Future
from operator import index
from typing import Any, TypeAlias

import torch
from torch.distributed.tensor import DTensor

from .. import _dtypes
from .._errors import ArgumentError, Error
from .._file import open as open_file
from . import _shards, _values
from ._job import Group, Job, any_on_gpu, job_of
from ._loading import Loading
from ._names import VALUE_ENDING, dotted, listed, name_of, wrapper_advice
from ._replicas import Holding, digest_of, find_differing
from ._shards import Block, Shards
from ._tree import Leaf, Tree

PathLike: TypeAlias = str | os.PathLike[str]

_VALUE_STEP = 32  # bytes, which hold any float


def holds_only_tensors(path: PathLike) -> bool:
    return os.fspath(path).endswith((".safetensors", ".json"))


def value_entry(name: str, value: Any, allow_pickle: bool) -> Shards:
    text = bytearray(_values.encode(name, value, allow_pickle))
    return _shards.whole(torch.frombuffer(text, dtype=torch.uint8))


def _value_in_old_place(job: Job, name: str, value: Any, allow_pickle: bool) -> Shards:
    """A state is kept only while its addresses and shapes stay, which a new number must not upset.

    So the JSON is padded with spaces, and written over the last save's if it has that length.
    """
    text = _values.encode(name, value, allow_pickle)
    text += b" " * (-len(text) % _VALUE_STEP)
    memory = job.values.get(name)
    if memory is None or len(memory) != len(text):
        memory = job.values[name] = bytearray(len(text))
    memory[:] = text
    return _shards.whole(torch.frombuffer(memory, dtype=torch.uint8))


def _name_leaves(tree: Tree, tensors_only: bool) -> dict[str, Leaf]:
    leaves: dict[str, Leaf] = {}
    for leaf in tree.leaves:
        name = dotted(leaf.path) if tensors_only else name_of(leaf.path)
        if not isinstance(leaf.item, torch.Tensor):
            if tensors_only:
                raise ArgumentError(f"safetensors holds only tensors, and {name!r} is not one")
            name += VALUE_ENDING
        elif not _shards.is_held(leaf.item):
            continue
        if leaves.setdefault(name, leaf) is not leaf:
            raise ArgumentError(f"two keys of the state are both written as {name!r}")
    return leaves


def _warn_of_wrappers(names: Iterable[str]) -> None:
    if name := next(filter(wrapper_advice, names), None):
        warnings.warn(
            f"other programs will not know the weight {name!r}.{wrapper_advice(name)}",
            RuntimeWarning,
            stacklevel=5,
        )


def _float_dtype(given: torch.dtype | str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, _dtypes.dtype(given))
    if not dtype.is_floating_point:
        raise ArgumentError(f"`dtype` is for floating-point tensors, and cannot be {dtype}")
    return dtype


def _cast(shards: Shards, dtype: torch.dtype) -> Shards:
    if not shards.dtype.is_floating_point:
        return shards
    blocks = [Block(origin, tensor.detach().to(dtype)) for origin, tensor in shards.blocks]
    return shards._replace(dtype=dtype, blocks=blocks)


def entries_to_save(
    job: Job,
    state: Any,
    *,
    tensors_only: bool = False,
    dtype: torch.dtype | str | None = None,
    allow_pickle: bool = False,
) -> tuple[dict[str, Shards], bool]:
    """Collective. What this rank has to write, by its name in the file, and if any uses a GPU."""
    with job.host.together():
        leaves = _name_leaves(Tree(state, job.rank, job.rank_count), tensors_only)
        floats = None if dtype is None else _float_dtype(dtype)
        if tensors_only and job.rank == 0:
            _warn_of_wrappers(leaves)
    # Reductions wait until no rank can have failed, and every rank takes them in one order.
    for name in sorted(name for name, leaf in leaves.items() if _shards.is_partial(leaf.item)):
        leaves[name] = leaves[name]._replace(item=_shards.reduced(leaves[name].item))

    entries: dict[str, Shards] = {}
    shared: dict[str, Holding] = {}
    job.values = {name: text for name, text in job.values.items() if name + VALUE_ENDING in leaves}

    def describe() -> bytes:
        for name, (_, item, _, _, per_rank) in leaves.items():
            if not isinstance(item, torch.Tensor):
                label = name.removesuffix(VALUE_ENDING)
                entries[name] = _value_in_old_place(job, label, item, allow_pickle)
            else:
                shards = _shards.shards_of(name, item)
                entries[name] = _cast(shards, floats) if floats else shards
            if not per_rank and not _shards.lists_its_shards(item):
                shared[name] = Holding(entries[name], item if isinstance(item, DTensor) else None)
        return bytes([any_on_gpu(entries.values())]) + digest_of(shared)

    described = job.gather(describe)
    differing = find_differing(job, shared, [each[1:] for each in described])
    if drifted := [name for name, holders in differing.items() if holders.layout is not None]:
        raise ArgumentError(
            f"the replicas of {listed(drifted)} differ between ranks, so nothing was saved. "
            "Those of a DTensor must be equal in every bit."
        )
    for name, holders in differing.items():
        if job.rank != holders.first:
            entries.pop(name, None)
    if differing:
        with job.host.together():  # A filter may turn the warning into an exception.
            if job.rank == 0:
                warnings.warn(
                    f"the ranks differ on {listed(differing)}, and only the first rank's is "
                    "saved. To save each rank's own, wrap it in tessera.torch.PerRank.",
                    RuntimeWarning,
                    stacklevel=4,
                )
    return entries, any(each[0] for each in described)


def _entries_for_file(
    job: Job,
    state: Any,
    path: PathLike,
    step: int,
    dtype: torch.dtype | str | None,
    allow_pickle: bool,
) -> tuple[dict[str, Shards], bool]:
    """Collective. `entries_to_save`, once the ranks are known to mean the same file."""
    given = job.gather(lambda: os.fsencode(f"{os.path.basename(path)} at step {index(step)}"))
    if other := next((rank for rank, each in enumerate(given) if each != given[0]), None):
        raise ArgumentError(
            f"rank 0 saves {os.fsdecode(given[0])}, and rank {other} {os.fsdecode(given[other])}. "
            "The ranks write one file together, so give them all the same path and step."
        )
    tensors_only = holds_only_tensors(path)
    return entries_to_save(
        job, state, tensors_only=tensors_only, dtype=dtype, allow_pickle=allow_pickle
    )


def save(
    state: Any,
    path: PathLike,
    *,
    step: int = 0,
    dtype: torch.dtype | str | None = None,
    shard_bytes: int = 0,
    allow_pickle: bool = False,
    group: Group = None,
) -> None:
    """Collective. Saves a nested state dict as one file, which is durable when this returns.

        save({"model": model, "scheduler": scheduler}, "step-100.h5", step=100)
        save(model, "export/model.safetensors", dtype=torch.bfloat16)

    A path that ends in ".safetensors" or ".json" is written as Hugging Face's weights, the second
    as an index over files of at most `shard_bytes`. Floating-point tensors are cast to `dtype`,
    if it is given. With `allow_pickle`, a value of any other type than the plain ones is pickled.
    `group` is a process group, or "self" for a call that this rank makes alone.
    """
    with job_of(group).turn() as job:
        entries, gpus = _entries_for_file(job, state, path, step, dtype, allow_pickle)
        with job.state_to_save(entries, job.context_on(gpus)) as blocks:
            blocks.save(path, step=step, shard_bytes=shard_bytes)


def async_save(
    state: Any,
    path: PathLike,
    *,
    step: int = 0,
    dtype: torch.dtype | str | None = None,
    allow_pickle: bool = False,
    group: Group = None,
) -> Future[None]:
    """Collective. Copies the state and returns, while a thread saves the copy.

        future = async_save(state, "step-200.h5", step=200)
        ...  # train on
        future.result()

    The file is committed whether or not anyone waits. The next save or load on the group first
    waits for that, and so does the end of the program. The future's callbacks run in the saving
    thread, and must not call Tessera. An index cannot be saved in this way.
    """
    with job_of(group).turn() as job:
        entries, gpus = _entries_for_file(job, state, path, step, dtype, allow_pickle)
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()

        def on_end(error: Error | None) -> None:
            if error:
                future.set_exception(error)
            else:
                future.set_result(None)

        with job.state_to_save(entries, job.context_on(gpus)) as blocks:
            blocks.save_begin(path, step=step, self_commit=True, on_end=on_end)
            job.saving = future
        return future


def load(
    state: Any,
    path: PathLike,
    *,
    strict: bool = True,
    cast: bool = False,
    allow_pickle: bool = False,
    group: Group = None,
) -> int:
    """Collective. Fills a nested state dict from a file, and gives the step that was saved.

        step = load({"model": model, "scheduler": scheduler}, "step-100.h5")
        load(model, "pretrained/model.safetensors.index.json", cast=True)

    Tensors are filled in place, whatever ranks and placements saved them. Other values are
    replaced in their containers, and stateful objects are given their dicts. The state may leave
    out top-level keys of the file. Any other difference in the keys is a MismatchError, unless
    `strict` is False, and so is one in a shape, or without `cast` in a dtype. Even without
    `strict`, some key must match. A mismatch leaves the state as it was. No code from the file is
    run, unless `allow_pickle` is set.
    """
    with job_of(group).turn() as job:
        loading = Loading(job, state, "named" if strict else "none", cast, allow_pickle)
        with open_file(path, loading.context) as file:
            loading.read(file, os.fspath(path))
        loading.finish()
        return file.step or 0
