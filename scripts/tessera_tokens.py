#!/usr/bin/env python3
"""Turns text and chats into tokens for tessera-gpt, and tokens back into text.

It needs `numpy` and `tokenizers`, and for a chat template also `jinja2`."""

import argparse
import codecs
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any, NoReturn, TextIO

try:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike, NDArray
    from tokenizers import Encoding, Tokenizer
except ImportError as error:
    sys.exit(f"tessera-tokens: {error}; run `pip install numpy tokenizers jinja2`")

PIECE_CHARACTERS = 1 << 18
# A token is taken to depend on no text that is farther from it than this.
CONTEXT_CHARACTERS = 256
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
# A character that Unicode keeps for a program's own use.
PLACEHOLDER = "\ufdd0"

Message = dict[str, Any]
Span = tuple[int, int]


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("rb") as raw:
            # The decoder of utf-8-sig takes a file that ends within the mark for an empty one.
            is_marked = raw.peek().startswith(codecs.BOM_UTF8)
            yield io.TextIOWrapper(raw, "utf-8-sig" if is_marked else "utf-8")
    except UnicodeError as error:
        raise ValueError(
            f"{str(path)!r} is not UTF-8 text: {error}. "
            "If it is compressed, unpack it. "
            "If it is UTF-16, UTF-32 or a code page, save it as UTF-8."
        ) from None


def without_nul(text: str) -> str:
    if "\0" in text:
        raise UnicodeError("it has NUL bytes")
    return text


def compile_template(source: str) -> Callable[..., str]:
    """With the settings and functions that transformers gives a chat template. A template comes
    with a model, and so runs in Jinja's sandbox."""
    try:
        from jinja2.sandbox import ImmutableSandboxedEnvironment
    except ImportError:
        raise ValueError("a chat template needs `pip install jinja2`") from None

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals.update(raise_exception=refuse)
    # transformers' own block, `generation`, writes what it holds.
    source = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", source)
    render: Callable[..., str] = environment.from_string(source).render
    return render


class Model:
    """The tokeniser and the chat template in a model's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.now = datetime.now()  # for a template that writes the date, as Llama 3.2's does
        if not folder.is_dir():
            raise ValueError(
                f"{str(folder)!r} is not a folder; `hf download --local-dir` fetches a model"
            )
        with blaming(repr(str(folder / "tokenizer.json"))):
            self.tokenizer = Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.dtype = np.uint16 if self.tokenizer.get_vocab_size() <= 1 << 16 else np.uint32

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    @cached_property
    def opening_ids(self) -> list[int]:
        """What the tokeniser puts before a text, such as Llama's <|begin_of_text|>."""
        encoding = self.tokenizer.encode("a")
        ids = zip(encoding.ids, encoding.sequence_ids, strict=True)
        return [id_ for id_, _ in takewhile(lambda pair: pair[1] is None, ids)]

    @cached_property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name in "special_tokens_map.json", "tokenizer_config.json":
            if (path := self.folder / name).exists():
                with blaming(repr(str(path))):
                    settings |= json.loads(path.read_bytes())
        return settings

    @cached_property
    def named_tokens(self) -> dict[str, str]:
        """Such as "eos_token"."""
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self.settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    @cached_property
    def template(self) -> Callable[..., str]:
        source = self.settings.get("chat_template")
        if (path := self.folder / "chat_template.jinja").exists():
            source = path.read_text(encoding="utf-8")
        if isinstance(source, list):
            source = {each["name"]: each["template"] for each in source}.get("default")
        if not source:
            raise ValueError("there is none in tokenizer_config.json, and no chat_template.jinja")
        return compile_template(source)

    def render(self, messages: list[Message], tools: Any = None, *, prompts: bool = False) -> str:
        try:
            return self.template(
                messages=messages,
                tools=tools,
                documents=None,
                add_generation_prompt=prompts,
                strftime_now=self.now.strftime,
                **self.named_tokens,
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise ValueError(f"the chat template of {str(self.folder)!r}: {error}") from None

    @cached_property
    def closing_token(self) -> re.Pattern[str]:
        added = self.tokenizer.get_added_tokens_decoder().values()
        names = sorted((token.content for token in added if token.special), key=len, reverse=True)
        return re.compile(rf"\s*(?:{'|'.join(map(re.escape, names))})")

    def assistant_spans(self, text: str, messages: list[Message], tools: Any) -> Iterator[Span]:
        """A turn is the part of the chat's text that changes when the turn is replaced, with the
        special token that closes it. This also holds for templates that trim a turn, or write the
        last one differently."""
        for i, message in enumerate(messages):
            if message["role"] != "assistant" or message.get("weight") == 0:
                continue
            replaced = [*messages[:i], {"role": "assistant", "content": PLACEHOLDER}]
            other = self.render(replaced + messages[i + 1 :], tools)
            before, found, after = other.partition(PLACEHOLDER)
            if not found or PLACEHOLDER in after:
                raise ValueError(f"cannot tell where the chat template writes message {i + 1}")
            start = len(os.path.commonprefix([before, text]))
            end = len(text) - len(os.path.commonprefix([after[::-1], text[start:][::-1]]))
            closing = self.closing_token.match(text, end)
            yield start, closing.end() if closing else end

    def default_end_id(self, *, is_chat: bool) -> int:
        """A chat's documents cannot end with a token that the template writes within them, as
        ChatML's does its eos_token, <|im_end|>, after every turn."""
        names = ["<|endoftext|>", "<|end_of_text|>", self.named_tokens.get("eos_token", "")]
        written = []
        if is_chat:
            names += [self.named_tokens.get(name, "") for name in ("pad_token", "unk_token")]
            turns = [{"role": role, "content": "a"} for role in ["user", "assistant"] * 2]
            written = self.ids(self.render(turns))
        for id_ in map(self.tokenizer.token_to_id, names):
            if id_ is not None and id_ not in written:
                return int(id_)
        raise ValueError("the model has no token to end a document with; name one in --end-token")

    def id_of(self, token: str) -> int:
        id_ = int(token) if token.isdecimal() else self.tokenizer.token_to_id(token)
        if id_ is None or id_ >= self.tokenizer.get_vocab_size():
            raise ValueError(f"the tokeniser has no token {token!r}")
        return id_


def find_cut(model: Model, text: str) -> int | None:
    """The edge of a word, near the end, at which the text before it keeps its tokens."""
    reach = CONTEXT_CHARACTERS
    for edge in re.compile(r"\b").finditer(text, max(reach, len(text) - 16 * reach)):
        if (cut := edge.start()) > len(text) - reach:
            break
        left = model.ids(text[cut - reach : cut])
        if model.ids(text[cut - reach : cut + reach])[: len(left)] == left:
            return cut
    return None


def ids_of_text_file(model: Model, path: Path) -> Iterator[list[int]]:
    """The whole text's ids, a piece at a time. A piece is read after the end of the one before,
    since some tokenisers treat the start of a text differently."""
    with open_text(path) as file:
        text, given = "", 0
        while more := without_nul(file.read(PIECE_CHARACTERS)):
            text += more
            if cut := find_cut(model, text):
                yield model.ids(text[:cut])[given:]
                text = text[cut - CONTEXT_CHARACTERS :]
                given = len(model.ids(text[:CONTEXT_CHARACTERS]))
        yield model.ids(text)[given:]


@dataclass
class Document:
    place: str
    text: str
    spans: list[Span] | None  # of a chat, the characters that count


def check_messages(messages: Any) -> None:
    if not isinstance(messages, list) or not messages:
        raise ValueError('"messages" is not a list of one or more')
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or message.get("role") not in ROLES:
            raise ValueError(f'message {number} needs a "role", one of {", ".join(ROLES)}')
        if not isinstance(message.get("content"), str) and not message.get("tool_calls"):
            raise ValueError(f'message {number} needs a "content" that is a string')


def read_document(model: Model, place: str, line: str) -> Document:
    try:
        record = json.loads(line)
    except (json.JSONDecodeError, RecursionError) as error:
        reason = getattr(error, "msg", "it is nested too deeply")
        raise ValueError(f"each line must be one JSON object ({reason})") from None
    if isinstance(record, dict) and record.get("messages") is not None:
        messages, tools = record["messages"], record.get("tools")
        check_messages(messages)
        text = model.render(messages, tools)
        document = Document(place, text, list(model.assistant_spans(text, messages, tools)))
    elif isinstance(record, dict) and isinstance(record.get("text"), str):
        document = Document(place, record["text"], None)
    else:
        raise ValueError('each line must be an object with a list "messages" or a string "text"')
    document.text.encode()  # JSON can hold half of a surrogate pair, which is no character.
    return document


def batches_of_json_file(model: Model, path: Path) -> Iterator[list[Document]]:
    """The tokeniser spreads a batch over the cores."""
    with open_text(path) as file:
        batch, characters = [], 0
        for number, line in enumerate(map(without_nul, file), 1):
            if line.isspace():
                continue
            with blaming(place := f"{str(path)!r}, line {number}"):
                batch.append(read_document(model, place, line))
            characters += len(line)
            if characters >= PIECE_CHARACTERS:
                yield batch
                batch, characters = [], 0
        yield batch


def mask_of(encoding: Encoding, spans: list[Span]) -> NDArray[np.bool_]:
    starts, ends = np.reshape(encoding.offsets, (-1, 2)).T
    mask = np.zeros(len(starts), bool)
    for start, end in spans:
        mask |= (ends > start) & (starts < end)
    return mask


@contextmanager
def npy_writer(path: Path, dtype: DTypeLike) -> Iterator[Callable[[ArrayLike], Any]]:
    """Gives a function that appends to a vector. The file is replaced only once it is whole, and a
    job that is running keeps the one that it has mapped."""
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}")
    draft = path.with_suffix(".partial.npy")
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (0,)}
    write_header: Any = np.lib.format.write_array_header_1_0
    try:
        with draft.open("wb") as file:
            write_header(file, header)
            start = file.tell()
            yield lambda values: file.write(np.asarray(values, dtype).tobytes())
            count = (file.tell() - start) // np.dtype(dtype).itemsize
            # The header is padded, so that its size is the same for any count.
            file.seek(0)
            write_header(file, header | {"shape": (count,)})
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass
class Packer:
    """Writes documents one after another, each with the end token."""

    model: Model
    end_id: int | None  # by default, the first document decides it
    write_tokens: Callable[[ArrayLike], Any]
    write_mask: Callable[[ArrayLike], Any] | None
    documents: int = 0
    tokens: int = 0
    counted: int = 0
    chats: int = 0
    idle_chats: int = 0

    def end(self, *, is_chat: bool) -> int:
        if self.end_id is None:
            self.end_id = self.model.default_end_id(is_chat=is_chat)
        return self.end_id

    def write(self, ids: list[int], mask: NDArray[np.bool_]) -> None:
        self.write_tokens(ids)
        if self.write_mask:
            self.write_mask(mask)
        self.tokens += len(ids)
        self.counted += int(mask.sum())

    def add_text(self, pieces: Iterable[list[int]]) -> None:
        """Every token counts but the first, which nothing predicts. An empty text is left out."""
        is_first = True
        for piece in filter(None, pieces):
            ids = self.model.opening_ids + piece if is_first else piece
            self.write(ids, np.arange(len(ids)) >= is_first)
            is_first = False
        if not is_first:
            self.write([self.end(is_chat=False)], np.ones(1, bool))
            self.documents += 1

    def add_chat(self, encoding: Encoding, spans: list[Span]) -> None:
        end = self.end(is_chat=True)
        if end in encoding.ids:
            raise ValueError(
                f"the end token {self.model.tokenizer.id_to_token(end)!r} is within this chat, "
                "and would cut it in two; name another in --end-token"
            )
        mask = np.append(mask_of(encoding, spans), False)
        mask[0] = False
        self.write([*encoding.ids, end], mask)
        self.documents += 1
        self.chats += 1
        self.idle_chats += not mask.any()

    def add_file(self, path: Path) -> None:
        if path.suffix.lower() not in JSON_SUFFIXES:
            self.add_text(ids_of_text_file(self.model, path))
            return
        # With today's date, a job that tokenises at each start would resume on other tokens.
        self.model.now = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
        for batch in batches_of_json_file(self.model, path):
            texts = [document.text for document in batch]
            encodings = self.model.tokenizer.encode_batch(texts, add_special_tokens=False)
            for document, encoding in zip(batch, encodings, strict=True):
                with blaming(document.place):
                    if document.spans is None:
                        self.add_text([encoding.ids])
                    else:
                        self.add_chat(encoding, document.spans)


def warn(message: str) -> None:
    print(f"tessera-tokens: {message}", file=sys.stderr)


def make(model: Model, flags: argparse.Namespace) -> None:
    if flags.mask and flags.mask.resolve() == flags.output.resolve():
        raise ValueError("the mask needs another file than the tokens")
    end_id = None if flags.end_token is None else model.id_of(flags.end_token)
    with ExitStack() as files:
        write_tokens = files.enter_context(npy_writer(flags.output, model.dtype))
        write_mask = files.enter_context(npy_writer(flags.mask, np.uint8)) if flags.mask else None
        packer = Packer(model, end_id, write_tokens, write_mask)
        for path in flags.inputs:
            packer.add_file(path)
        if packer.documents == 0:
            raise ValueError("the input has no text")
    if packer.chats and not flags.mask:
        warn("there is no --mask, so the model will learn the users' turns as well as its own")
    if flags.mask and packer.idle_chats:
        warn(
            f"no token counts in {packer.idle_chats} of the chats, for want of an assistant's turn"
        )
    counted = f", of which {packer.counted} count" if flags.mask else ""
    documents = f"{packer.documents} document{'s' if packer.documents > 1 else ''}"
    print(f"{documents}, {packer.tokens} tokens{counted}")
    mask = ["--mask", str(flags.mask)] if flags.mask else []
    print(shlex.join(["--data", str(flags.output), *mask, "--end-token", str(packer.end_id)]))


def encode(model: Model, flags: argparse.Namespace) -> None:
    with blaming("the standard input is not UTF-8 text"):
        text = without_nul(sys.stdin.buffer.read().decode("utf-8-sig"))
    if flags.chat:
        print(*model.ids(model.render([{"role": "user", "content": text}], prompts=True)))
    else:
        print(*model.opening_ids, *model.ids(text))


def decode(model: Model, _: argparse.Namespace) -> None:
    with blaming("the standard input is not a list of ids"):
        ids = [int(word) for word in sys.stdin.buffer.read().replace(b",", b" ").split()]
    # A model may have more rows than its tokeniser has tokens.
    known = [id_ for id_ in ids if 0 <= id_ < model.tokenizer.get_vocab_size()]
    if len(known) < len(ids):
        warn(f"the tokeniser lacks {len(ids) - len(known)} of the ids, which are left out")
    text = model.tokenizer.decode(known, skip_special_tokens=False)
    if sys.stdout.isatty():
        text = re.sub(r"[^\t\n -~\xa0-\U0010ffff]", lambda c: f"\\x{ord(c[0]):02x}", text) + "\n"
    sys.stdout.buffer.write(text.encode())


def npy_path(name: str) -> Path:
    if Path(name).suffix != ".npy":
        raise argparse.ArgumentTypeError(f"{name!r} does not end in .npy")
    return Path(name)


def main() -> None:
    parser = argparse.ArgumentParser("tessera-tokens", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Callable[[Model, argparse.Namespace], None], job: str) -> argparse.ArgumentParser:
        command = commands.add_parser(run.__name__, help=job, description=job)
        command.add_argument("model", type=Path, help="a folder with tokenizer.json")
        command.set_defaults(run=run)
        return command

    command = add(make, "Writes the tokens of documents, and prints tessera-gpt's flags for them.")
    command.add_argument(
        "inputs",
        type=Path,
        nargs="+",
        metavar="input",
        help='a text, or a .jsonl whose lines each have a "text" or a chat\'s "messages"',
    )
    command.add_argument("output", type=npy_path, help="a name that ends in .npy")
    command.add_argument(
        "--mask", type=npy_path, help="also writes which tokens count to this .npy"
    )
    command.add_argument("--end-token", metavar="TOKEN", help="ends documents: a token, or its id")
    command = add(encode, "Prints the ids of the text on the standard input.")
    command.add_argument("--chat", action="store_true", help="as a user's turn, to be answered")
    add(decode, "Prints the text of the ids on the standard input.")
    flags = parser.parse_args()
    try:
        flags.run(Model(flags.model), flags)
    except (OSError, ValueError) as error:
        sys.exit(f"tessera-tokens: {error}")


if __name__ == "__main__":
    main()
