"""The name in a file of each place in a nested state dict.

Keys are joined by "/". A position in a list is "[0]", and a value that is no tensor ends in
".json". Whatever in a key would be misread is percent-encoded, as in a URL.
"""

import re
from collections.abc import Iterable
from typing import TypeAlias
from urllib.parse import unquote

# A key is a string, and a position in a list an integer, as in DCP's planners.
Path: TypeAlias = tuple[str | int, ...]

VALUE_ENDING = ".json"
_NAMES_SHOWN = 8
_EMPTY_KEY = "%"
_MISREAD = re.compile(r"[%/\0\ud800-\udfff]|\A\[|\A\.(?=\.?\Z)|\.(?=json\Z)|\A_(?=tessera\Z)")
_WRAPPED = re.compile(r"(\A|/)module\.|(\A|[./])_orig_mod\.")
_POSITION = re.compile(r"\[([0-9]+)\]")


def _percent(found: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in found[0].encode(errors="surrogatepass"))


def _part(key: str | int) -> str:
    return f"[{key}]" if isinstance(key, int) else _MISREAD.sub(_percent, key) or _EMPTY_KEY


def _key(part: str) -> str | int:
    try:
        if position := _POSITION.fullmatch(part):
            return int(position[1])
        return "" if part == _EMPTY_KEY else unquote(part, errors="surrogatepass")
    except ValueError:  # Another program chose the name, as in "top5%ace".
        return part


def name_of(path: Path) -> str:
    return "/".join(map(_part, path))


def path_of(name: str) -> Path:
    return tuple(map(_key, name.removesuffix(VALUE_ENDING).split("/")))


def dotted(path: Path) -> str:
    """The name that a module gives a parameter, which safetensors files and DCP use."""
    return ".".join(map(str, path))


def wrapper_advice(*names: str) -> str:
    """Sentences for a message, if one of the names has the prefix of a model's wrapper."""
    if not any(map(_WRAPPED.search, names)):
        return ""
    return (
        " DDP adds 'module.' to a model's keys, and torch.compile adds '_orig_mod.'. "
        "torch.distributed.checkpoint.state_dict.get_model_state_dict gives them without either."
    )


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    shown = [repr(name.removesuffix(VALUE_ENDING)) for name in names]
    more = f" and {len(shown) - _NAMES_SHOWN} more" if len(shown) > _NAMES_SHOWN else ""
    return ", ".join(shown[:_NAMES_SHOWN]) + more
