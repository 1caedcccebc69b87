"""Walking a nested state dict: finding its leaves, and putting loaded values back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from ._names import Path

Value = TypeVar("Value")


@dataclasses.dataclass
class PerRank(Generic[Value]):
    """Marks a part of a state that differs by rank, such as a generator's state.

        rng = PerRank(torch.get_rng_state())
        load({"rng": rng}, path)
        torch.set_rng_state(rng.value)

    Each rank gets its own back. A load on another number of ranks is a mismatch, unless the part
    is `optional`: it is then left as it is.
    """

    value: Value
    optional: bool = False


class Leaf(NamedTuple):
    path: Path
    item: Any
    container: Any  # container[key] is the item
    key: Any
    per_rank: bool


def _is_stateful(item: Any) -> bool:
    return (
        hasattr(item, "state_dict")
        and hasattr(item, "load_state_dict")
        and not isinstance(item, type)
    )


def _holds_tensors(item: Any) -> bool:
    if isinstance(item, list | tuple):
        return any(map(_holds_tensors, item))
    if isinstance(item, Mapping):
        return any(map(_holds_tensors, item.values()))
    return isinstance(item, torch.Tensor | PerRank) or _is_stateful(item)


def _holds_mappings(item: Any) -> bool:
    return isinstance(item, Mapping) or (isinstance(item, list) and any(map(_holds_mappings, item)))


def _is_outside(path: Path, parts: list[Path]) -> bool:
    return all(path[: len(part)] != part for part in parts)


class Tree:
    """The leaves of a state. They are those that DCP finds, so that both give the same names.

    Within a PerRank, any part without tensors is one leaf, since a data loader's state has keys
    that come and go.
    """

    def __init__(self, state: Any, rank: int, rank_count: int) -> None:
        self.leaves: list[Leaf] = []
        self.top_keys: list[str] = []  # those without leaves too
        self._own_key = f"rank-{rank}-of-{rank_count}"
        self._after_load: list[tuple[Path, Callable[[], object]]] = []  # the innermost first
        self.per_rank: dict[Path, PerRank[Any]] = {}  # by the path of this rank's part
        if not isinstance(state, Mapping) and not _is_stateful(state):
            raise TypeError(f"a state is a dict or has state_dict, unlike a {type(state).__name__}")
        self._visit((), [state], 0, False)

    def _visit(self, path: Path, container: Any, key: Any, per_rank: bool) -> None:
        item = container[key]
        if isinstance(item, torch.Tensor):
            self.leaves.append(Leaf(path, item, container, key, per_rank))
        elif isinstance(item, PerRank):
            own = (*path, self._own_key)
            self.per_rank[own] = item
            self._visit(own, vars(item), "value", True)
        elif _is_stateful(item):
            inner = [item.state_dict()]
            self._visit(path, inner, 0, per_rank)
            self._after_load.append((path, lambda: item.load_state_dict(inner[0])))
        elif not ((not per_rank and _holds_mappings(item)) or _holds_tensors(item)):
            self.leaves.append(Leaf(path, item, container, key, per_rank))
        elif isinstance(item, Mapping):
            if not path:
                self.top_keys = [str(each) for each in item]
            for each in item:
                self._visit((*path, str(each)), item, each, per_rank)
        else:
            items = item if isinstance(item, list) else list(item)
            for position in range(len(items)):
                self._visit((*path, position), items, position, per_rank)
            if items is not item:
                rebuild = getattr(type(item), "_make", type(item))  # the first is a named tuple's
                self._after_load.append((path, lambda: container.__setitem__(key, rebuild(items))))

    def leaves_outside(self, parts: list[Path]) -> list[Leaf]:
        return [leaf for leaf in self.leaves if not parts or _is_outside(leaf.path, parts)]

    def finish_load(self, kept: list[Path]) -> None:
        """Hands each stateful object its dict, once the leaves outside `kept` have been filled."""
        for path, action in self._after_load:
            if _is_outside(path, kept):
                action()
