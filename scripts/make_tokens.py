#!/usr/bin/env python3
"""Turns UTF-8 text into a file of tokens for tessera-gpt. It needs `numpy` and `tokenizers`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

PIECE_CHARACTERS = 1 << 20
END_OF_TEXT = "<|endoftext|>"


def pieces_of(path: Path) -> Iterator[str]:
    """Cuts between a word and the space after it, where GPT-2's tokeniser cuts too."""
    with path.open(encoding="utf-8-sig") as file:
        rest = ""
        while more := file.read(PIECE_CHARACTERS):
            if "\0" in more:
                raise ValueError("it has NUL bytes")
            text = rest + more
            cut = len(text[: max(text.rfind(" "), text.rfind("\n"), 0)].rstrip())
            yield text[:cut]
            rest = text[cut:]
        yield rest


def tokenize(tokenizer: Tokenizer, paths: list[Path]) -> NDArray[np.unsignedinteger[Any]]:
    dtype = np.uint16 if tokenizer.get_vocab_size() <= 1 << 16 else np.uint32
    separator = tokenizer.token_to_id(END_OF_TEXT)
    parts: list[NDArray[np.unsignedinteger[Any]]] = []
    for path in paths:
        if parts and separator is not None:
            parts.append(np.array([separator], dtype))
        try:
            for piece in pieces_of(path):
                parts.append(np.array(tokenizer.encode(piece, add_special_tokens=False).ids, dtype))
        except ValueError as error:
            sys.exit(
                f"{str(path)!r} is not UTF-8 text: {error}. "
                "If it is UTF-16, UTF-32 or a code page, save it as UTF-8."
            )
    return np.concatenate(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with tokenizer.json")
    parser.add_argument("texts", type=Path, nargs="+", help=f"joined by {END_OF_TEXT}")
    parser.add_argument("output", type=Path, help="a name that ends in .npy")
    flags = parser.parse_args()
    if flags.output.suffix != ".npy":
        parser.error(f"the output {str(flags.output)!r} does not end in .npy")
    try:
        tokenizer = Tokenizer.from_buffer((flags.model / "tokenizer.json").read_bytes())
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokens = tokenize(tokenizer, flags.texts)
        # A job that is running keeps the file that it has mapped.
        draft = flags.output.with_suffix(".partial.npy")
        np.save(draft, tokens)
        draft.replace(flags.output)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f"{len(tokens)} tokens")


if __name__ == "__main__":
    main()
