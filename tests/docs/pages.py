"""The manual's pages, and the snippets in them."""

import os
import re
import textwrap
from pathlib import Path

ROOT = Path(os.environ["TESSERA_SOURCE"])
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def snippets(page, language):
    """Gives each one's first line number, and its code."""
    text = page.read_text()
    for match in re.finditer(rf"^ *```{language}\n(.*?)^ *```", text, re.M | re.S):
        yield text.count("\n", 0, match.start(1)) + 1, textwrap.dedent(match[1])


def shell_snippets(page):
    """Gives each one's first line number, and its commands, each on one line without its comment.
    A command after a prompt in a transcript is a snippet too."""
    text = page.read_text()
    prompts = [
        (text.count("\n", 0, match.start()) + 1, match[1])
        for match in re.finditer(r"(?m)^\$ (.*)", text)
    ]
    for line, code in sorted([*snippets(page, "sh"), *prompts]):
        lines = re.sub(r"\\\n *|(^| +)#.*", "", code, flags=re.M).splitlines()
        yield line, [command for command in lines if command]
