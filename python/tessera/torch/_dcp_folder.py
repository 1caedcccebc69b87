"""Converting a folder that DCP's FileSystemWriter wrote, without running code from it."""

import contextlib
import io
import math
import mmap
import os
import pathlib
import pickle
import pickletools
import tempfile
from collections.abc import Iterator
from typing import Any

import torch
from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint import metadata as described

from .._errors import ArgumentError, DamagedError, Error, NotFoundError, UnsupportedError
from ._checkpoint import PathLike, holds_only_tensors, value_entry
from ._job import Group, job_of
from ._names import VALUE_ENDING, name_of
from ._shards import Block, Shards

_ALIGNMENT = 64


def _member(owner: object, name: str) -> object:
    """Stands in for getattr, through which Python 3.11 pickles the members of an enumeration."""
    if owner is not described._MEM_FORMAT_ENCODING:
        raise UnsupportedError(f"the DCP metadata asks for the attribute {name!r} of an object")
    return described._MEM_FORMAT_ENCODING[name]


# All that a .metadata file may name: records, and what makes their fields.
_ALLOWED: dict[tuple[str, str], Any] = {
    **{
        (each.__module__, each.__name__): each
        for each in (
            described.Metadata,
            described.MetadataIndex,
            described.StorageMeta,
            described.TensorStorageMetadata,
            described.BytesStorageMetadata,
            described.ChunkStorageMetadata,
            described.TensorProperties,
            described._MEM_FORMAT_ENCODING,
            filesystem._StorageInfo,
            torch.Size,
            torch.serialization._get_layout,
        )
    },
    **{("torch", name): each for name, each in vars(torch).items() if type(each) is torch.dtype},
    ("builtins", "getattr"): _member,
    ("pathlib", "PosixPath"): pathlib.PurePosixPath,
    ("pathlib._local", "PosixPath"): pathlib.PurePosixPath,  # Python 3.13
}


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise UnsupportedError(
                f"the DCP metadata names {module}.{name}, which is not among the classes that it "
                "may. If you trust it, load it with DCP and save it with tessera.torch.save."
            )
        return _ALLOWED[module, name]


@contextlib.contextmanager
def _as_damage(what: str) -> Iterator[None]:
    """A damaged pickle can hold any object in any place, and so cause any exception."""
    try:
        yield
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        raise DamagedError(f"{what} cannot be read: {error}") from error


def _check_sizes(data: bytes) -> None:
    """The unpickler allocates whatever a length or an index asks for. genops checks the lengths."""
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and (argument or 0) > len(data):
            raise ValueError(f"{opcode.name} {argument} is beyond its size")


def _read_metadata(folder: pathlib.Path) -> described.Metadata:
    try:
        data = (folder / ".metadata").read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"{folder} has no .metadata, so it is no finished DCP folder") from None
    _check_sizes(data)
    metadata = _MetadataUnpickler(io.BytesIO(data)).load()
    if not isinstance(metadata, described.Metadata) or not isinstance(metadata.storage_data, dict):
        raise DamagedError(f"{folder}/.metadata is not what DCP's FileSystemWriter writes")
    return metadata


def _place_of(folder: pathlib.Path, metadata: described.Metadata, key: str, chunk: Any) -> Any:
    """Where an item lies, checked against the folder before any room is taken for it."""
    place = metadata.storage_data.get(described.MetadataIndex(key, chunk and chunk.offsets))
    if place is None:
        raise DamagedError(f"{folder}/.metadata does not say where {key!r} lies")
    if place.transform_descriptors:
        raise UnsupportedError(f"{key!r} was written through {place.transform_descriptors}")
    if os.path.basename(place.relative_path) != place.relative_path:
        raise DamagedError(f"{key!r} is said to lie outside the folder, in {place.relative_path!r}")
    if not os.path.isfile(file := folder / place.relative_path):
        raise NotFoundError(f"{folder} lacks {place.relative_path!r}, which holds {key!r}")
    if not 0 <= place.offset <= place.offset + place.length <= file.stat().st_size:
        raise DamagedError(f"{file} ends before {key!r} does")
    return place


def _read_item(folder: pathlib.Path, key: str, place: Any, allow_pickle: bool) -> Any:
    with open(folder / place.relative_path, "rb") as stream:
        stream.seek(place.offset)
        data = stream.read(place.length)
    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError as error:
        raise UnsupportedError(
            f"{key!r} is a pickle of more than plain values, and reading it can run any code. "
            "Allow pickles if you trust the folder."
        ) from error
    except (ImportError, AttributeError) as error:  # A class that has moved is no damage.
        raise UnsupportedError(f"cannot unpickle {key!r}: {error!r}") from error
    except (RuntimeError, OSError, EOFError) as error:
        raise DamagedError(f"{key!r} in {place.relative_path} cannot be read: {error}") from error


class _Scratch:
    """Memory that is backed by an unnamed file, so that a checkpoint need not fit in RAM."""

    def __init__(self, beside: PathLike, sizes: list[int]) -> None:
        total = sum(sizes) + _ALIGNMENT * (len(sizes) + 1)
        with tempfile.TemporaryFile(dir=os.path.dirname(os.path.abspath(beside))) as file:
            os.posix_fallocate(file.fileno(), 0, total)  # A full disk is then an error, not SIGBUS.
            self._bytes = torch.frombuffer(mmap.mmap(file.fileno(), total), dtype=torch.uint8)
        self._used = 0

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        start = self._used
        self._used += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        room = self._bytes[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        return room.copy_(tensor.detach())


def _entries(
    folder: pathlib.Path, path: PathLike, share: slice, allow_pickle: bool
) -> dict[str, Shards]:
    with _as_damage(f"the DCP folder {folder}"):
        return _read_entries(folder, path, share, allow_pickle)


def _read_entries(
    folder: pathlib.Path, path: PathLike, share: slice, allow_pickle: bool
) -> dict[str, Shards]:
    metadata = _read_metadata(folder)
    paths = metadata.planner_data if isinstance(metadata.planner_data, dict) else {}
    tensors_only = holds_only_tensors(path)
    entries: dict[str, Shards] = {}
    items: list[tuple[str, str, described.ChunkStorageMetadata | None]] = []
    for key, about in metadata.state_dict_metadata.items():
        name = key if tensors_only else name_of(paths.get(key, (key,)))
        if isinstance(about, described.TensorStorageMetadata):
            entries[name] = Shards(about.properties.dtype, about.size, [])
            items += [(key, name, chunk) for chunk in about.chunks if math.prod(chunk.sizes)]
        elif tensors_only:
            raise ArgumentError(f"safetensors holds only tensors, and {key!r} is not one")
        else:
            items.append((key, name, None))
    places, sizes = [], []
    for key, name, chunk in items[share]:
        places.append(_place_of(folder, metadata, key, chunk))
        sizes.append(math.prod(chunk.sizes) * entries[name].dtype.itemsize if chunk else 0)
        if not 0 <= sizes[-1] <= places[-1].length:
            raise DamagedError(f"a chunk of {key!r} is not what {folder}/.metadata says it is")
    scratch = _Scratch(path, sizes)
    for (key, name, chunk), place in zip(items[share], places, strict=True):
        item = _read_item(folder, key, place, allow_pickle)
        if chunk is None:
            entries[name + VALUE_ENDING] = value_entry(name, item, allow_pickle)
        elif torch.is_tensor(item) and (item.dtype, item.shape) == (
            entries[name].dtype,
            chunk.sizes,
        ):
            entries[name].blocks.append(Block(chunk.offsets, scratch.copy(item)))
        else:
            raise DamagedError(f"a chunk of {key!r} is not what {folder}/.metadata says it is")
    return entries


def import_dcp(
    folder: PathLike,
    path: PathLike,
    *,
    step: int = 0,
    allow_pickle: bool = False,
    group: Group = None,
) -> None:
    """Collective. Converts a DCP folder into one file, with no model and on any number of ranks.

        import_dcp("checkpoints/step-100", "step-100.h5", step=100)

    The ranks share the chunks. While it runs, it takes as much room again beside `path`.
    """
    with job_of(group).turn() as job:
        with job.host.together():
            share = slice(job.rank, None, job.rank_count)
            entries = _entries(pathlib.Path(folder), path, share, allow_pickle)
        with job.state_of(entries) as blocks:
            blocks.save(path, step=step)
