"""Tessera's files behind the storage interface of torch.distributed.checkpoint (DCP)."""

import io
import os
from typing import Any

import torch
from torch.distributed import ProcessGroup
from torch.distributed.checkpoint import metadata as described
from torch.distributed.checkpoint.planner import (
    LoadItemType,
    LoadPlan,
    LoadPlanner,
    ReadItem,
    SavePlan,
    SavePlanner,
)
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.futures import Future

from .._errors import ArgumentError, MismatchError
from .._file import File
from .._file import open as open_file
from . import _shards, _values
from ._checkpoint import PathLike, holds_only_tensors, value_entry
from ._job import Job, job_of
from ._loading import new_tensor
from ._names import VALUE_ENDING, dotted, name_of, path_of
from ._shards import Block, Shards


def _done(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future


class _Storage:
    """What a writer and a reader share. It connects only when it is used, so it can be pickled."""

    def __init__(self, path: PathLike, group: ProcessGroup | None, allow_pickle: bool) -> None:
        self.checkpoint_id = os.fspath(path)
        self._group, self._allow_pickle = group, allow_pickle

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        if checkpoint_id:
            self.checkpoint_id = os.fspath(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return "://" not in os.fspath(checkpoint_id)

    def _check_ranks(self, count: int) -> None:
        """With other ranks than DCP's, the collective calls to come would wait for ever."""
        distributed = torch.distributed
        own = distributed.get_world_size(self._group) if distributed.is_initialized() else 1
        if count != own:
            raise ArgumentError(
                f"DCP runs on {count} ranks, and the {type(self).__name__} on {own}: "
                "give it DCP's process group as `group`"
            )


class Writer(_Storage, StorageWriter):
    """Makes DCP's `save` and `async_save` write one file of Tessera's.

        dcp.save(state, storage_writer=Writer("step-100.h5", step=100))

    `group` has the ranks that DCP is given, if they are not all.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        step: int = 0,
        allow_pickle: bool = False,
        group: ProcessGroup | None = None,
    ) -> None:
        super().__init__(path, group, allow_pickle)
        self._step = step

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ArgumentError("ranks cannot write one file with use_collectives=False")

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        self._check_ranks(len(plans))
        return plans

    def _entries(self, plan: SavePlan, planner: SavePlanner) -> dict[str, Shards]:
        tensors_only = holds_only_tensors(self.checkpoint_id)
        paths = plan.planner_data if isinstance(plan.planner_data, dict) else {}
        entries: dict[str, Shards] = {}
        for item in plan.items:
            key, data = item.index.fqn, planner.resolve_data(item)
            name = key if tensors_only else name_of(paths.get(key, (key,)))
            if isinstance(data, io.BytesIO):
                if tensors_only:
                    raise ArgumentError(f"safetensors holds only tensors, and {key!r} is not one")
                # The planner has just pickled this process's own value.
                value = torch.load(io.BytesIO(data.getvalue()), weights_only=False)
                entries[name + VALUE_ENDING] = value_entry(name, value, self._allow_pickle)
            elif item.tensor_data is not None:
                _shards.check_memory(key, data)
                shards = entries.setdefault(name, Shards(data.dtype, item.tensor_data.size, []))
                if data.numel():
                    shards.blocks.append(Block(item.tensor_data.chunk.offsets, data))
        return entries

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        with job_of(self._group, "dcp writer").turn() as job:
            with job.host.together():
                entries = self._entries(plan, planner)
            with job.state_of(entries) as blocks:
                blocks.save(self.checkpoint_id, step=self._step)
        sizes = [item.tensor_storage_size() or 0 for item in plan.items]
        return _done(
            [WriteResult(i.index, n, None) for i, n in zip(plan.items, sizes, strict=True)]
        )

    def finish(self, metadata: described.Metadata, results: list[list[WriteResult]]) -> None:
        """The ranks have agreed on the save and committed it in write_data."""


class Reader(_Storage, StorageReader):
    """Makes DCP's `load` read a file of Tessera's, or Hugging Face's weights.

        dcp.load(state, storage_reader=Reader("step-100.h5"))

    As with DCP's own reader, tensors of another dtype are cast.
    """

    def __init__(
        self, path: PathLike, *, allow_pickle: bool = False, group: ProcessGroup | None = None
    ) -> None:
        super().__init__(path, group, allow_pickle)
        #: The step that was saved, once the file has been read.
        self.step: int | None = None

    def read_metadata(self) -> described.Metadata:
        """Reports each tensor as one chunk. DCP then asks for each rank's box of it."""
        metadata = described.Metadata({}, planner_data={}, storage_data={})
        with open_file(self.checkpoint_id) as file:
            self.step = file.step
            is_flat = file.format.startswith("safetensors")
            for entry in file.entries():
                name = entry.name
                path = (name,) if is_flat else path_of(name)
                key = dotted(path)
                if metadata.storage_data.setdefault(key, name) != name:
                    raise MismatchError(
                        f"two entries of {self.checkpoint_id} are both {key!r} to DCP"
                    )
                metadata.planner_data[key] = path
                if name.endswith(VALUE_ENDING):
                    metadata.state_dict_metadata[key] = described.BytesStorageMetadata()
                elif not entry.obstacle:
                    size = torch.Size(entry.shape)
                    metadata.state_dict_metadata[key] = described.TensorStorageMetadata(
                        described.TensorProperties(getattr(torch, entry.dtype)),
                        size,
                        [described.ChunkStorageMetadata(torch.Size([0] * len(size)), size)],
                    )
        return metadata

    def set_up_storage_reader(
        self, metadata: described.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._metadata = metadata

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        return plan

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        self._check_ranks(len(plans))
        return plans

    def _name(self, item: ReadItem) -> str:
        name: str = self._metadata.storage_data[item.storage_index.fqn]
        return name

    def _read_values(self, job: Job, file: File, items: list[ReadItem]) -> list[Any]:
        with job.host.together():
            texts = {name: new_tensor(file[name]) for name in map(self._name, items)}
        entries = {name: _shards.whole(text) for name, text in texts.items()}
        with job.state_of(entries, file.context) as blocks:
            blocks.restore(file)
        with job.host.together():
            return [
                _values.decode(name, texts[name].numpy().tobytes(), self._allow_pickle)
                for name in map(self._name, items)
            ]

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        value_items = [item for item in plan.items if item.type == LoadItemType.BYTE_IO]
        tensor_items = [item for item in plan.items if item.type != LoadItemType.BYTE_IO]
        with job_of(self._group, "dcp reader").turn() as job:
            with job.host.together():
                tensors = [planner.resolve_tensor(item).detach() for item in tensor_items]
                entries: dict[str, Shards] = {}
                for item, tensor in zip(tensor_items, tensors, strict=True):
                    name, key = self._name(item), item.storage_index.fqn
                    _shards.check_memory(name, tensor)
                    size = self._metadata.state_dict_metadata[key].size  # type: ignore[union-attr]
                    shards = entries.setdefault(name, Shards(tensor.dtype, size, []))
                    shards.blocks.append(Block(item.storage_offsets, tensor))
                    _shards.check_writable(name, shards)
            context = job.context_for(entries.values())
            with open_file(self.checkpoint_id, context) as file:
                values = self._read_values(job, file, value_items)
                with job.state_of(entries, context) as blocks:
                    blocks.restore(file, cast=True)
            job.precede_torch(context)
        for item, tensor in zip(tensor_items, tensors, strict=True):
            planner.commit_tensor(item, tensor)
        for item, value in zip(value_items, values, strict=True):
            pickled = io.BytesIO()  # which is the only form that a planner takes
            torch.save(value, pickled)
            pickled.seek(0)
            planner.load_bytes(item, pickled)
        return _done(None)
