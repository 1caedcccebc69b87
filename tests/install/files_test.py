"""What `cmake --install` lays down, after the prefix has been moved."""

import os
import re
import tempfile
import unittest
from pathlib import Path

from prefix import Prefix, run

HERE = Path(__file__).resolve().parent


class Files(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.prefix = Prefix(scratch.name)
        cls.headers = sorted((cls.prefix.path / "include/tessera").glob("*.h"))

    def test_the_programs_find_their_library_and_agree_with_pkg_config(self):
        [version] = self.prefix.pkg_config("--modversion")
        for name in "tessera", "tessera-gpt":
            self.assertEqual(
                run(self.prefix.path / "bin" / name, "--version"), f"{name} {version}\n"
            )

    def test_the_library_exports_what_the_headers_declare_and_nothing_else(self):
        symbols = run("nm", "--dynamic", "--defined-only", self.prefix.library)
        exported = {line.split()[-1] for line in symbols.splitlines()}
        text = "".join(header.read_text() for header in self.headers)
        self.assertEqual(exported, set(re.findall(r"^TESS_API [^(]*\b(tess_\w+)\(", text, re.M)))

    def test_each_header_stands_alone_in_strict_c(self):
        # cuda.h needs a toolkit, so the GPU tests compile that one.
        headers = [header for header in self.headers if header.name != "cuda.h"]
        flags = "-std=c11", "-pedantic", "-Wall", "-Werror", "-fsyntax-only"
        run(os.environ["MPICC"], *flags, *self.prefix.pkg_config("--cflags"), *headers)

    def test_the_headers_and_their_macros_work_in_cpp(self):
        compiler = os.environ.get("CXX", "c++")
        arguments = "-std=c++20", "-Wno-missing-field-initializers", "-x", "c++", HERE / "tour.c"
        run(self.prefix.build(compiler, *arguments), self.prefix.path.parent / "tour.h5")

    def test_the_example_builds_outside_the_tree(self):
        sources = (HERE.parents[1] / "examples/gpt").glob("*.c")
        flags = "-D_GNU_SOURCE", "-Wno-missing-field-initializers"
        self.assertIn(
            "--parallel",
            run(self.prefix.build(os.environ["CC"], *flags, *sources, "-ljansson"), "--help"),
        )


if __name__ == "__main__":
    unittest.main()
