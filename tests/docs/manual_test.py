"""The manual's snippets compile, its programs run, and its links, names and flags exist.

python_test.py runs its Python, shell_test.py its commands, and tests/install its Fortran and CMake.
"""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from importlib.util import find_spec
from pathlib import Path

from pages import PAGES, ROOT, shell_snippets, snippets

LIBRARY, *COMPILER = sys.argv[1:]
DCP_CONVERTER = ROOT / "python/tessera/torch/_convert.py"
FLAGS = ["-std=c11", "-Wall", "-Werror", "-Wno-unused", f"-I{ROOT}/include"]

# What a fragment may use without declaring it.
GIVEN = """
#include <stdio.h>
#include <stdlib.h>
#include <tessera/tessera.h>
void check(tess_status status);
extern tess_context *ctx;
extern tess_mesh *mesh;
extern tess_sharding *sharding;
extern tess_array *x, *weight, *q, *k, *v, *ids;
extern tess_state *state;
extern tess_manager *manager;
extern int64_t step;
extern bool due;
"""


def blocks(page):
    for line, code in snippets(page, "c"):
        yield f'#line {line} "{page}"\n', re.sub(r"(?m)^ *\.\.\.$", "", code)


def fragments_as_c(page):
    source = GIVEN
    for number, (place, code) in enumerate(blocks(page)):
        if "int main(" in code:
            continue
        includes = re.findall(r"(?m)^#include.*$", code)
        code = re.sub(r"(?m)^#include.*$", "", code)
        if not code.lstrip().startswith("static "):
            place, code = f"int fragment_{number}(void) {{\n{place}", f"{code}return 0; }}\n"
        source += "\n".join([*includes, place + code])
    return source


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)$", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", text))


@functools.cache
def flags_of(program, *command):
    words = [Path(os.environ["TESSERA_BIN"], program), *command, "--help"]
    if program == "tessera-tokens":
        words.insert(0, sys.executable)
    return flags_in(subprocess.check_output(words, text=True, timeout=60))


def shell_commands(page):
    lines = [line for _, commands in shell_snippets(page) for line in commands]
    return [command for line in lines for command in re.split(r"&&|\|", line)]


class Manual(unittest.TestCase):
    def run_command(self, command, **options):
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_fragments_compile(self):
        command = [*COMPILER, *FLAGS, "-fsyntax-only", "-xc", "-"]
        for page in PAGES:
            with self.subTest(page.name):
                source = fragments_as_c(page)
                if "<tessera/cuda.h>" in source and not any("cuda" in word for word in COMPILER):
                    self.skipTest("CUDA's headers are not here")
                self.run_command(command, input=source)

    def test_programs_print_the_same_on_1_and_3_ranks(self):
        programs = [at + code for page in PAGES for at, code in blocks(page) if "int main(" in code]
        self.assertTrue(programs)
        link = ["-xnone", LIBRARY, f"-Wl,-rpath,{Path(LIBRARY).parent}", "-o", "program"]
        for source in programs:
            with tempfile.TemporaryDirectory() as folder:
                self.run_command([*COMPILER, *FLAGS, "-xc", "-", *link], input=source, cwd=folder)
                numbers = []
                for ranks in "13":
                    launch = [os.environ["TESSERA_MPIEXEC"], "-n", ranks, "./program"]
                    printed = self.run_command(launch, cwd=folder)
                    numbers.append([float(word) for word in re.findall(r"-?\d+\.\d+", printed)])
                self.assertTrue(numbers[0])
                for alone, shared in zip(*numbers, strict=True):
                    self.assertAlmostEqual(alone, shared, delta=2e-4)

    def test_python_json_and_shell_snippets_parse(self):
        for page in PAGES:
            with self.subTest(page.name):
                for _, code in snippets(page, "python"):
                    compile(code, page, "exec")
                for _, code in snippets(page, "json"):
                    json.loads(code)
                script = "".join(code for _, code in snippets(page, "sh"))
                self.run_command(["bash", "-n"], input=script)

    def test_shell_snippets_use_commands_flags_and_scripts_that_exist(self):
        call = r"(?:^|\s|bin/)(tessera-gpt|tessera(?:-tokens)? [a-z]+)( .*|$)"
        checked = 0
        for page in PAGES:
            for command in shell_commands(page):
                with self.subTest(page=page.name, command=command):
                    for path in re.findall(r"(?<!\S)(?:scripts|bench|tests)/[\w./-]+", command):
                        self.assertTrue((ROOT / path).exists())
                    if match := re.search(call, command):
                        if match[1].startswith("tessera-tokens") and not find_spec("tokenizers"):
                            self.skipTest("tessera-tokens needs the package tokenizers")
                        known = flags_of(*match[1].split())
                        if page.name == "from-dcp.md":  # The Python package's own command.
                            known = flags_in(
                                (ROOT / "python/tessera/torch/_convert.py").read_text()
                            )
                        self.assertEqual(flags_in(match[2]) - known, set())
                        checked += 1
        self.assertGreater(checked, 0)

    def test_there_are_no_cmake_snippets_but_those_that_tests_install_builds(self):
        pages = [page.name for page in PAGES for _ in snippets(page, "cmake")]
        self.assertEqual(pages, ["fortran.md", "install.md", "install.md"])

    def test_the_guide_for_mpi_codes_includes_the_headers_that_it_needs(self):
        source = fragments_as_c(ROOT / "docs/mpi-codes.md")
        includes = "".join(re.findall(r"(?m)^#include <tessera/.*\n", source.removeprefix(GIVEN)))
        source = source.replace("#include <tessera/tessera.h>\n", includes, 1)
        self.run_command([*COMPILER, *FLAGS, "-fsyntax-only", "-xc", "-"], input=source)

    def test_the_fortran_page_lists_just_the_calls_of_the_module(self):
        exported = set(re.findall(r"\btess_\w+", (ROOT / "fortran/tessera.f90").read_text()))
        sources = "".join(path.read_text() for path in ROOT.glob("fortran/*.f90"))
        types = set(re.findall(r"(?m)^ *type\b(?! *\().* (tess_\w+)$", sources))
        listed = set(re.findall(r"\btess_\w+", (ROOT / "docs/fortran.md").read_text()))
        self.assertEqual(listed - types, exported - types)

    def test_the_trainer_has_just_the_flags_that_its_page_lists(self):
        page = (ROOT / "docs/tessera-gpt.md").read_text()
        listed = flags_in(" ".join(re.findall(r"(?m)^\| `--[^|]*", page)))
        self.assertEqual(listed, flags_of("tessera-gpt") - {"--help", "--usage", "--version"})

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    target = page.parent / path if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))

    def test_the_names_in_the_manual_exist_and_every_variable_is_in_it(self):
        def words(paths, pattern):
            return {word for path in paths for word in re.findall(pattern, path.read_text())}

        sources = [
            path for top in ("include", "src", "kernels") for path in (ROOT / top).rglob("*.[ch]")
        ]
        sources.append(ROOT / "fortran/tessera.f90")
        name = r"\b(?:tess_[a-z0-9_]*[a-z0-9]|TESS_[A-Z0-9_]*[A-Z0-9])\b"
        self.assertEqual(words(PAGES, name) - words(sources, name), set())
        self.assertEqual(words(sources, r'"(TESSERA_\w+)"') - words(PAGES, r"TESSERA_\w+"), set())


if __name__ == "__main__":
    unittest.main(sys.modules[__name__], argv=sys.argv[:1], verbosity=2)
