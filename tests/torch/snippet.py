"""Runs a snippet of the manual inside a test that has the job or the model that it needs."""

import contextlib

from pages import ROOT, snippets


def run_snippet(page, word, folder, **given):
    """Runs the page's one snippet that has that word, and gives its variables."""
    path = ROOT / "docs" / page
    [(line, code)] = [each for each in snippets(path, "python") if word in each[1]]
    with contextlib.chdir(folder):
        exec(compile("\n" * (line - 1) + code, path, "exec"), given)
    return given
