"""tessera-tokens gives the tokeniser's ids and transformers' chats, and masks all but the
assistant's turns. The templates here have the habits of the families that they are named for."""

import contextlib
import gzip
import io
import json
import os
import pty
import subprocess
import sys
import tempfile
import tracemalloc
import unittest
from pathlib import Path
from unittest import mock

try:
    import jinja2  # noqa: F401
    import numpy as np
    from tokenizers import Regex, Tokenizer, decoders, models, processors, trainers
    from tokenizers import normalizers as normal
    from tokenizers import pre_tokenizers as split
except ImportError as error:
    print(error)
    sys.exit(77)

sys.path.insert(0, os.environ["TESSERA_SOURCE"] + "/scripts")
import tessera_tokens

PROGRAM = [sys.executable, os.environ["TESSERA_BIN"] + "/tessera-tokens"]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<s>", "</s>", "<unk>"]
TEXT = "It's naïve.\n\n\n  They'll   say:\n\t1234567 日本語。\n<|endoftext|>Hello there " * 40
CHAT = [
    {"role": "user", "content": "Hello there"},
    {"role": "assistant", "content": "<think>a</think>Hello there"},
    {"role": "user", "content": "assistant\n日本語?"},
    {"role": "assistant", "content": "<think>b</think>naïve 🙂 "},
]
CHATML = """{% for m in messages %}
{{ '<|im_start|>' + m.role + '\n' }}{% generation %}{{ m.content or '' }}
{%- if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|im_end|>{% endgeneration %}{{ '\n' -}}
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
# It trims, opens with a token, and closes only the assistant's turns, with the end of a text.
MISTRAL = """{{ bos_token }}{% for m in messages %}
{% if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('roles alternate') }}{% endif %}
{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]{% else %}{{ m.content | trim + ' ' + eos_token }}{% endif %}
{% endfor %}"""  # noqa: E501
# Only the last turn keeps its reasoning, so a chat's text does not begin with a shorter one's.
QWEN3 = CHATML.replace("m.content or ''", "m.content if loop.last else m.content.split('>')[-1]")


def train(kind):
    tokenizer = Tokenizer(models.BPE())
    if kind == "sentencepiece":
        tokenizer.normalizer = normal.Sequence([normal.Prepend("▁"), normal.Replace(" ", "▁")])
    elif kind == "llama3":
        words = Regex(r" ?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+")
        bytes_ = split.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = split.Sequence([split.Split(words, "isolated"), bytes_])
    else:
        tokenizer.pre_tokenizer = split.ByteLevel(add_prefix_space=False)
        tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    tokenizer.decoder = decoders.ByteLevel()
    options = {"initial_alphabet": split.ByteLevel.alphabet(), "show_progress": False}
    trainer = trainers.BpeTrainer(vocab_size=310, special_tokens=SPECIAL, **options)
    tokenizer.train_from_iterator(TEXT.split("<|endoftext|>"), trainer)
    return tokenizer


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


class Tokens(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.chdir(self.folder))
        self.use(train("gpt2"))
        self.configure(CHATML, eos_token="<|im_end|>")

    def use(self, tokenizer):
        self.tokenizer = tokenizer
        tokenizer.save("tokenizer.json")

    def configure(self, template, **tokens):
        Path("tokenizer_config.json").write_text(json.dumps({"chat_template": template, **tokens}))

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def run_make(self, content, *flags, name="in.jsonl"):
        Path(name).write_bytes(content)
        arguments = ["", "make", ".", name, "out.npy", "--mask", "mask.npy", *flags]
        with mock.patch("sys.argv", arguments), contextlib.redirect_stdout(io.StringIO()) as out:
            tessera_tokens.main()
        self.printed = out.getvalue()

    def make(self, *arguments, **options):
        self.run_make(*arguments, **options)
        return np.load("out.npy").tolist(), np.load("mask.npy").tolist()

    def counted(self, *chats):
        tokens, mask = self.make(lines(*({"messages": chat} for chat in chats)))
        return self.tokenizer.decode(np.compress(mask, tokens).tolist(), skip_special_tokens=False)

    def test_a_text_in_pieces_has_the_ids_of_the_whole_under_each_kind_of_tokeniser(self):
        for kind in "gpt2", "llama3", "sentencepiece":
            self.use(train(kind))
            whole = [*self.ids(TEXT), 0]
            for size in 7, 100, 601:
                with mock.patch.object(tessera_tokens, "PIECE_CHARACTERS", size):
                    tokens, mask = self.make(TEXT.encode(), name="in.txt")
                self.assertEqual(tokens, whole, kind)
                self.assertEqual(mask, [0] + [1] * (len(whole) - 1))

    def test_each_text_gets_the_tokenisers_opening_and_the_end_token(self):
        self.tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", special_tokens=[("<s>", 3), ("</s>", 4)]
        )
        self.use(self.tokenizer)
        tokens, mask = self.make(lines({"text": "Hello"}, {"text": ""}, {"text": "there", "id": 7}))
        hello, there = self.ids("Hello"), self.ids("there")
        self.assertEqual(tokens, [3, *hello, 0, 3, *there, 0])
        self.assertEqual(mask, [int(token != 3) for token in tokens])
        self.assertEqual(
            self.printed,
            f"2 documents, {len(tokens)} tokens, of which {len(tokens) - 2} count\n"
            "--data out.npy --mask mask.npy --end-token 0\n",
        )

    def test_a_template_writes_the_files_date_so_that_its_tokens_are_the_same_tomorrow(self):
        self.configure("{{ strftime_now('%d %b %Y') }}" + CHATML)
        Path("old.jsonl").write_bytes(lines({"messages": CHAT}))
        os.utime("old.jsonl", (0, 365 * 24 * 3600))
        subprocess.run([*PROGRAM, "make", ".", "old.jsonl", "out.npy"], check=True)
        self.assertEqual(self.tokenizer.decode(np.load("out.npy").tolist())[:11], "01 Jan 1971")

    def test_only_the_assistants_turns_and_their_closing_tokens_count(self):
        first, last = CHAT[1]["content"], CHAT[3]["content"]
        self.assertEqual(self.counted(CHAT, CHAT), f"{first}<|im_end|>{last}<|im_end|>" * 2)
        self.configure(QWEN3)
        self.assertEqual(self.counted(CHAT), f"Hello there<|im_end|>{last}<|im_end|>")
        self.configure(MISTRAL, bos_token="<s>", eos_token={"content": "</s>"})
        self.assertEqual(self.counted(CHAT), f"{first} </s>{last.strip()} </s>")

    def test_empty_turns_and_tool_calls_count_and_turns_of_no_weight_do_not(self):
        for turn, expected in [
            ({"content": ""}, "<|im_end|>"),
            ({"content": None, "tool_calls": [{"f": "<é>"}]}, '[{"f": "<é>"}]<|im_end|>'),
            ({"content": "Hello", "weight": 0}, ""),
        ]:
            self.assertEqual(self.counted([CHAT[0], {"role": "assistant", **turn}]), expected)
        self.assertIn("no token counts in 1 of the chats", sys.stderr.getvalue())

    def test_chats_are_transformers_own(self):
        try:
            from transformers import PreTrainedTokenizerFast
        except ImportError as error:
            self.skipTest(str(error))
        for template in CHATML, MISTRAL, QWEN3:
            self.configure(template, bos_token="<s>", eos_token="</s>")
            theirs = PreTrainedTokenizerFast.from_pretrained(".")
            expected = theirs.apply_chat_template(CHAT, return_dict=True)["input_ids"]
            self.assertEqual(self.make(lines({"messages": CHAT}))[0], [*expected, 0])

    def test_a_turns_closing_token_never_ends_a_document(self):
        chat = lines({"messages": CHAT})
        self.assertEqual(self.make(chat, "--end-token", "<unk>")[0][-1], 5)
        with self.assertRaisesRegex(SystemExit, r"line 1: the end token '<\|im_end\|>' is within"):
            self.make(chat, "--end-token", "2")
        renamed = self.tokenizer.to_str().replace("<|endoftext|>", "<other>")
        self.use(Tokenizer.from_str(renamed))
        self.configure(MISTRAL, eos_token="</s>", unk_token="<unk>")
        self.assertEqual(self.make(chat)[0][-1], 5)
        self.assertEqual(self.make(lines({"text": "Hello"}))[0][-1], 4)
        self.configure(MISTRAL, eos_token="</s>")
        with self.assertRaisesRegex(SystemExit, "no token to end a document with"):
            self.make(chat)

    def test_the_template_may_be_a_file_or_one_of_a_list(self):
        chat = lines({"messages": CHAT})
        expected = self.make(chat)
        self.configure([{"name": "rag", "template": ""}, {"name": "default", "template": CHATML}])
        self.assertEqual(self.make(chat), expected)
        self.configure(None)
        with self.assertRaisesRegex(SystemExit, "chat template .* there is none"):
            self.make(chat)
        Path("chat_template.jinja").write_text(CHATML)
        self.assertEqual(self.make(chat), expected)

    def test_a_bom_line_ends_and_empty_lines_change_nothing(self):
        clean = lines({"messages": CHAT}, {"text": "a\u2028b"})
        saved = b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n \r\n").rstrip()
        self.assertEqual(self.make(saved, name="IN.JSONL"), self.make(clean))

    def test_a_bad_line_is_named_and_the_old_files_stay(self):
        self.configure(MISTRAL, eos_token="</s>")
        good = lines({"messages": CHAT})
        self.make(good)
        before = {path: path.read_bytes() for path in Path().glob("*.npy")}
        for bad, message in [
            (b'{"messages": [', "one JSON object"),
            (b"[" * 100_000, "one JSON object"),
            (lines(CHAT), 'a list "messages" or a string "text"'),
            (lines({"prompt": "a"}), 'a list "messages" or a string "text"'),
            (lines({"messages": []}), "not a list of one or more"),
            (lines({"messages": [{"role": "gpt", "content": "a"}]}), 'message 1 needs a "role"'),
            (lines({"messages": [{"role": "user", "content": [1]}]}), '"content" that is a string'),
            (lines({"messages": CHAT[1:]}), "roles alternate"),
            (rb'{"text": "\ud83d"}', "surrogates"),
        ]:
            with self.assertRaisesRegex(SystemExit, f"'in.jsonl', line 2: .*{message}"):
                self.make(good + bad)
        for encoding in "utf-16", "utf-16-le", "cp1252":
            with self.assertRaisesRegex(SystemExit, "in.jsonl' is not UTF-8"):
                self.make('{"text": "naïve"}'.encode(encoding))
        with self.assertRaisesRegex(SystemExit, "in.jsonl' is not UTF-8"):
            self.make(b"\xef\xbb")  # most of a byte order mark
        with self.assertRaisesRegex(SystemExit, "has no text"):
            self.make(b"\n")
        with self.assertRaisesRegex(SystemExit, "another file than the tokens"):
            self.make(good, "--mask", "./out.npy")
        self.assertEqual({path: path.read_bytes() for path in Path().glob("*.npy")}, before)

    def test_a_first_users_mistakes_are_named(self):
        def make(model, output):
            with mock.patch("sys.argv", ["", "make", model, "in.jsonl", output]):
                tessera_tokens.main()

        Path("in.jsonl").write_bytes(lines({"text": "Hello"}))
        with self.assertRaisesRegex(SystemExit, "'owner/model' is not a folder; `hf download"):
            make("owner/model", "out.npy")
        with self.assertRaisesRegex(SystemExit, "'run/out.npy': there is no folder 'run'"):
            make(".", "run/out.npy")
        make(".", "out.npy")
        self.assertNotIn("no --mask", sys.stderr.getvalue())
        Path("in.jsonl").write_bytes(lines({"messages": CHAT}))
        make(".", "out.npy")
        self.assertIn("no --mask", sys.stderr.getvalue())
        with self.assertRaisesRegex(SystemExit, "If it is compressed, unpack it"):
            self.make(gzip.compress(b"Hello"), name="in.jsonl.gz")

    def test_memory_does_not_grow_with_the_input(self):
        self.enterContext(mock.patch.object(tessera_tokens, "PIECE_CHARACTERS", 4096))
        for name, content in ("in.txt", TEXT.encode()), ("in.jsonl", lines({"text": TEXT})):
            peaks = []
            for many in content * 10, content * 160:
                tracemalloc.start()
                self.run_make(many, name=name)
                peaks.append(tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()
            self.assertLess(peaks[1] - peaks[0], os.path.getsize("out.npy") / 4, name)

    def test_the_program_turns_a_prompt_into_ids_and_back(self):
        def run(*arguments, given, stdout=subprocess.PIPE):
            command = [*PROGRAM, *arguments, "."]
            return subprocess.run(command, input=given, stdout=stdout, check=True).stdout

        prompt = "naïve \x1b[2J"
        ids = run("encode", given=prompt.encode())
        self.assertEqual(list(map(int, ids.split())), self.ids(prompt))
        self.assertEqual(
            run("decode", given=run("encode", "--chat", given=prompt.encode())).decode(),
            f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n",
        )
        screen, terminal = pty.openpty()
        run("decode", given=ids + b" 99999", stdout=terminal)
        self.assertEqual(os.read(screen, 100).decode().rstrip(), r"naïve \x1b[2J")


if __name__ == "__main__":
    unittest.main(buffer=True)
