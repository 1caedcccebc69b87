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

    def test_programs_ask_for_the_major_version(self):
        [version] = self.prefix.pkg_config("--modversion")
        soname = f"libtessera.so.{version.split('.')[0]}"
        self.assertEqual(self.prefix.library.resolve().name, f"libtessera.so.{version}")
        self.assertRegex(run("objdump", "-p", self.prefix.path / "bin/tessera"), f" {soname}\n")

    def test_nothing_points_at_the_sources_the_build_or_the_first_prefix(self):
        library = self.prefix.library
        texts = [path.read_text() for path in library.parent.glob("cmake/Tessera/*")]
        texts += [run("objdump", "-p", path.name, cwd=path.parent) for path in self.binaries()]
        paths = set(re.findall(r"/[^\s:;\"]+", "".join(texts)))
        for place in HERE.parents[1] / "include", os.environ["TESSERA_BUILD"], self.prefix.first:
            self.assertEqual([path for path in paths if Path(path).is_relative_to(place)], [])

    def binaries(self):
        programs = (self.prefix.path / "bin").iterdir()
        return [self.prefix.library, *(path for path in programs if path.name != "tessera-tokens")]

    def test_the_tokenising_tool_is_an_executable_script(self):
        tool = self.prefix.path / "bin/tessera-tokens"
        self.assertTrue(os.access(tool, os.X_OK))
        self.assertTrue(tool.read_text().startswith("#!/usr/bin/env python3\n"))

    def test_the_links_of_the_installed_manual_lead_somewhere(self):
        pages = list((self.prefix.path / "share/doc/tessera").rglob("*.md"))
        self.assertIn("concepts.md", [page.name for page in pages])
        for page in pages:
            for path in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / path).exists(), f"{page.name} links to {path}")

    def configure_outside(self, *options):
        build = Path(tempfile.mkdtemp(dir=self.prefix.path.parent))
        places = "-S", HERE / "outside", "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix.path}"
        run(os.environ["TESSERA_CMAKE"], *places, *options)
        return build

    def test_find_package_gives_a_target_that_runs_a_job(self):
        build = self.configure_outside()
        run(os.environ["TESSERA_CMAKE"], "--build", build)
        run(os.environ["TESSERA_MPIEXEC"], "-n", "3", build / "job", build / "tour.h5")
        run(self.prefix.path / "bin/tessera", "verify", build / "tour.h5")

    def test_find_package_satisfies_a_project_written_for_this_release_or_the_first(self):
        for version in {*self.prefix.pkg_config("--modversion"), "0.1"}:
            self.configure_outside(f"-DTESSERA_WANTED={version}")

    def test_fetch_content_takes_the_installation_if_it_is_asked_to(self):
        """scripts/fetch_content.sh has it fetch and compile the library, which takes minutes."""
        version = re.search(r"(\d+)\.(\d+)", run(os.environ["TESSERA_CMAKE"], "--version"))
        if (int(version[1]), int(version[2])) < (3, 24):
            self.skipTest("it needs CMake 3.24")
        source = f"-DTESSERA_URL={self.prefix.path}/no-repository", "-DTESSERA_TAG=main"
        build = self.configure_outside(*source, "-DFETCHCONTENT_TRY_FIND_PACKAGE_MODE=ALWAYS")
        run(os.environ["TESSERA_CMAKE"], "--build", build)

    def test_find_package_refuses_a_later_version(self):
        with self.assertRaisesRegex(AssertionError, r'requested\s+version\s+"99"'):
            self.configure_outside("-DTESSERA_WANTED=99")

    def test_the_library_exports_what_the_headers_declare_and_nothing_else(self):
        symbols = run("nm", "--dynamic", "--defined-only", self.prefix.library)
        exported = {line.split()[-1] for line in symbols.splitlines()}
        text = "".join(header.read_text() for header in self.headers)
        self.assertEqual(exported, set(re.findall(r"^TESS_API [^(]*\b(tess_\w+)\(", text, re.M)))

    def test_the_library_stays_loaded_for_its_idle_threads(self):
        self.assertIn("NODELETE", run("readelf", "--dynamic", self.prefix.library))

    def test_each_header_stands_alone_in_strict_c_and_cpp(self):
        # cuda.h needs a toolkit, so the GPU tests compile that one.
        headers = [header for header in self.headers if header.name != "cuda.h"]
        flags = (
            "-pedantic",
            "-Wall",
            "-Werror",
            "-fsyntax-only",
            *self.prefix.pkg_config("--cflags"),
        )
        # MPI's own C++ bindings are obsolete, and not warning-free.
        cpp = "-xc++", "-std=c++11", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"
        for language in ("-xc", "-std=c11"), cpp:
            run(os.environ["MPICC"], *flags, *language, *headers)

    def test_the_headers_and_their_macros_work_in_cpp(self):
        compiler = os.environ.get("CXX", "c++")
        arguments = "-std=c++20", "-Wno-missing-field-initializers", "-x", "c++", HERE / "tour.c"
        run(self.prefix.build(compiler, *arguments), self.prefix.path.parent / "tour.h5")

    def test_the_trainer_builds_outside_the_tree(self):
        sources = (HERE.parents[1] / "trainer").glob("*.c")
        flags = "-D_GNU_SOURCE", "-Wno-missing-field-initializers"
        self.assertIn(
            "--parallel",
            run(self.prefix.build(os.environ["CC"], *flags, *sources, "-ljansson"), "--help"),
        )


if __name__ == "__main__":
    unittest.main()
