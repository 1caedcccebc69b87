"""Matching a nested state dict with a file's entries, and filling it from them."""

import os
from collections.abc import Container, Hashable, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch.distributed.tensor import DTensor

from .._errors import ArgumentError, MismatchError
from .._file import Entry, File
from . import _shards, _values
from ._job import Job, any_on_gpu
from ._moments import Moments, new_tensor
from ._names import VALUE_ENDING, Path, dotted, listed, name_of, wrapper_advice
from ._shards import Shards, Target
from ._tree import Leaf, Tree


def _identity(tensor: torch.Tensor) -> Hashable:
    """Alike for the names of a tied weight, even on a rank whose shard of it is empty."""
    if _shards.lists_its_shards(tensor):
        return id(tensor)
    local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
    return local.untyped_storage()._cdata, local.storage_offset(), local.stride(), tensor.shape


def _has_other_dtypes(file: File, entries: Mapping[str, Shards]) -> bool:
    return any(
        not file[name].obstacle and getattr(torch, file[name].dtype) != shards.dtype
        for name, shards in entries.items()
    )


class _Listing(NamedTuple):
    label: str  # what messages call the file
    entries: dict[str, Entry]
    is_flat: bool  # its names are keys joined by dots


def _likeness(file: _Listing, lacking: str, found: Container[str]) -> str:
    """Sentences for a message, on the unread name that ends most like the lacking one."""
    wanted = lacking.removesuffix(VALUE_ENDING)
    unread = (name.removesuffix(VALUE_ENDING) for name in file.entries if name not in found)
    like = max(unread, key=lambda n: len(os.path.commonprefix([n[::-1], wanted[::-1]])), default="")
    return f" Among its names is {like!r}.{wrapper_advice(like, wanted)}" if like else ""


class Loading:
    """One load of a state. It may try several files, until one is sound."""

    def __init__(
        self,
        job: Job,
        state: Any,
        matched: Literal["all", "named", "none"],
        cast: bool,
        allow_pickle: bool,
    ) -> None:
        """Collective. `matched` says beneath which top-level keys the file and state must agree."""
        self._job, self._matched, self._cast, self._allow_pickle = job, matched, cast, allow_pickle
        self._filled: list[Target] = []
        self._values: list[tuple[Leaf, Any]] = []
        self._kept: list[Path] = []
        with job.host.together():
            self._tree = Tree(state, job.rank, job.rank_count)
            if matched == "all":
                self._refuse_optimizer_dicts()
            self._targets = self._find_targets()
            self._moments = [
                Moments(path, item, its_dict)
                for path, (item, its_dict) in self._tree.stateful.items()
                if isinstance(item, torch.optim.Optimizer)
                and {"state", "param_groups"} <= its_dict.keys()
            ]
        on_gpu = any_on_gpu(target.shards for target in self._targets.values()) or any(
            each.is_cuda for moments in self._moments for each in moments.parameters.values()
        )
        self.context = job.context_for(on_gpu)
        job.follow_torch(self.context)

    def _refuse_optimizer_dicts(self) -> None:
        """A manager would save such a dict as it was taken: with old rates, or with no moments."""
        for path in (leaf.path for leaf in self._tree.leaves):
            if path[-3:] == ("param_groups", 0, "params") and not any(
                path[:length] in self._tree.stateful for length in range(len(path))
            ):
                raise ArgumentError(
                    f"{name_of(path[:-2])!r} is from an optimizer's dict, which goes out of date "
                    "as the job trains. Give a manager the optimizer itself, or an object whose "
                    "state_dict and load_state_dict call get_state_dict and set_state_dict."
                )

    def _find_targets(self) -> dict[Path, Target]:
        return {
            leaf.path: Target(dotted(leaf.path), leaf.item)
            for leaf in self._tree.leaves
            if isinstance(leaf.item, torch.Tensor) and _shards.is_held(leaf.item)
        }

    def _make_moments(self, entries: Mapping[str, Entry]) -> None:
        if any(moments.parameters for moments in self._moments):
            for moments in self._moments:
                moments.make(entries)
            self._tree.walk()
            self._targets = self._find_targets()

    def _kept_parts(self, entries: Mapping[str, Entry]) -> list[Path]:
        """The optional PerRank parts that the file does not have for this number of ranks."""
        optional = [path for path, part in self._tree.per_rank.items() if part.optional]
        names = [name.removesuffix(VALUE_ENDING) + "/" for name in entries] if optional else []
        starts = [(path, name_of(path) + "/") for path in optional]
        return [path for path, start in starts if not any(n.startswith(start) for n in names)]

    def _match(self, file: _Listing, leaves: list[Leaf]) -> dict[str, Leaf]:
        spell = dotted if file.is_flat else name_of
        found: dict[str, Leaf] = {}
        missing: dict[str, Leaf] = {}
        for leaf in leaves:
            name = spell(leaf.path)
            if not isinstance(leaf.item, torch.Tensor) and name not in file.entries:
                name += VALUE_ENDING
            if (found if name in file.entries else missing).setdefault(name, leaf) is not leaf:
                raise MismatchError(f"two keys of the state are both read from {name!r}")
        if missing and self._matched != "none":
            # Hugging Face's files have only one of a tied weight's names.
            filled = {_identity(leaf.item) for leaf in found.values() if leaf.path in self._targets}
            lacking = [
                name
                for name, leaf in missing.items()
                if leaf.path not in self._targets or _identity(leaf.item) not in filled
            ]
            if lacking:
                if any(missing[name].per_rank for name in lacking):
                    advice = " A PerRank loads on as many ranks as saved it, or may be `optional`."
                else:
                    advice = _likeness(file, lacking[0], found)
                raise MismatchError(f"{file.label} lacks {listed(lacking)}.{advice}")
        return found

    def _check_nothing_is_left(
        self, file: _Listing, found: dict[str, Leaf], kept: list[Path]
    ) -> None:
        """Collective. Refuses entries that no rank reads, beneath the keys that some rank has."""
        flat = file.is_flat
        separator = "." if flat else "/"
        tops = {key if flat else name_of((key,)) for key in self._tree.top_keys}
        dotted_tops = tuple(top + "." for top in tops if flat and "." in top)
        has_top_tensors = any(len(path) == 1 for path in self._targets)
        skipped = tuple(name_of((*path[:-1], "rank-")) for path in kept)
        # One sum says of each entry whether it is read, in the high bits, and whether it is due.
        marks = []
        for name in file.entries:
            top, beneath, _ = name.removesuffix(VALUE_ENDING).partition(separator)
            is_top_tensor = flat or not (beneath or name.endswith(VALUE_ENDING))
            is_due = self._matched == "all" or top in tops or (has_top_tensors and is_top_tensor)
            is_due = is_due or name.startswith(dotted_tops)
            marks.append((name in found or name.startswith(skipped)) << 32 | is_due)
        totals = zip(file.entries, self._job.sum(marks), strict=True)
        if left := [name for name, total in totals if 0 < total < 1 << 32]:
            raise MismatchError(
                f"{file.label} has {listed(left)}, which the state lacks. {self._advice(left)}"
            )

    def _advice(self, left: list[str]) -> str:
        """What to do about entries that the state lacks."""
        if all("state" in name.split("/")[-3:-2] for name in left):
            return (
                "If they are an optimizer's moments, load them in the way that they were saved: "
                "with the optimizer itself in the state if its parameters have numbers, or with "
                "torch.distributed.checkpoint.state_dict.get_state_dict if they have names."
            )
        if self._matched == "all":
            return "A manager resumes a whole checkpoint. To read part of one, call `load`."
        return "Pass strict=False to leave them unread."

    def _check_something_is_read(
        self, file: _Listing, leaves: list[Leaf], found: dict[str, Leaf]
    ) -> None:
        """Collective. A load that is not strict may skip some keys, but not all."""
        if self._job.sum([len(found)])[0] == 0:
            with self._job.host.together():
                if leaves:
                    name = (dotted if file.is_flat else name_of)(leaves[0].path)
                    raise MismatchError(
                        f"{file.label} has none of the state's keys, such as {name!r}, so nothing "
                        f"would be loaded.{_likeness(file, name, found)}"
                    )

    def _restore(self, file: File, entries: dict[str, Shards]) -> None:
        with self._job.state_of(entries, self.context) as blocks:
            try:
                blocks.restore(file, cast=self._cast)
            except MismatchError as error:
                if self._matched != "all" and not self._cast and _has_other_dtypes(file, entries):
                    raise MismatchError(f"{error}. Pass cast=True to convert dtypes.") from None
                raise

    def _value(self, name: str, old: Any, read: torch.Tensor) -> Any:
        if name.endswith(VALUE_ENDING):
            text = read.numpy().tobytes()
            return _values.decode(name.removesuffix(VALUE_ENDING), text, self._allow_pickle)
        # The file has a tensor where the state has none yet, or has a number.
        return read.item() if isinstance(old, int | float) and read.ndim == 0 else read

    def read(self, file: File, label: str) -> None:
        """Collective, from any thread. Fills the tensors last, once all else has been read."""
        together = self._job.host.together
        with together():
            entries = {entry.name: entry for entry in file.values()}
            listing = _Listing(label, entries, file.format.startswith("safetensors"))
            self._make_moments(entries)
            kept = self._kept_parts(entries)
            leaves = self._tree.leaves_outside(kept)
            found = self._match(listing, leaves)
            targets = {
                n: self._targets[at.path] for n, at in found.items() if at.path in self._targets
            }
            read = {
                name: new_tensor(entries[name])
                for name, leaf in found.items()
                if not isinstance(leaf.item, torch.Tensor)
            }
        if self._matched == "none":
            self._check_something_is_read(listing, leaves, found)
        else:
            self._check_nothing_is_left(listing, found, kept)
        values = []
        if any(self._job.host.all_gather(b"values" if read else b"")):
            self._restore(file, {name: _shards.whole(tensor) for name, tensor in read.items()})
            with together():
                values = [(found[n], self._value(n, found[n].item, read[n])) for n in read]
        self._restore(file, {name: target.shards for name, target in targets.items()})
        self._filled, self._values, self._kept = list(targets.values()), values, kept

    def finish(self) -> None:
        """Collective, from the caller's thread. Sets the values that were read."""
        with self._job.host.together():
            self._job.precede_torch(self.context)
            for target in self._filled:
                target.finish()
            for leaf, value in self._values:
                leaf.container[leaf.key] = value
        with self._job.host.together():  # apart, since a load_state_dict may be collective
            self._tree.finish_load(self._kept)
