"""The include-order check, on small trees that break each rule."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_includes.py"
HEADERS = ["include/tessera/core.h", "src/core/a.h", "src/io/b.h", "src/cli/c.h", "kernels/d.h"]
HEADERS += ["src/runtime/e.h"]


def check(source, include):
    return check_tree({source: f"#include {include}\n"})


def check_tree(files):
    with tempfile.TemporaryDirectory() as root:
        for name, text in {**dict.fromkeys(HEADERS, ""), **files}.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        return subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)


class IncludeOrder(unittest.TestCase):
    def test_earlier_rows_and_a_programs_own_headers_pass(self):
        for source, include in [
            ("src/io/x.c", '"core/a.h"'),
            ("src/io/x.c", '"io/b.h"'),
            ("src/device/cuda/x.c", "<cuda_runtime.h>"),
            ("include/tessera/cuda.h", "<cuda_runtime_api.h>"),
            ("src/cli/commands/x.c", '"c.h"'),
            ("examples/gpt/x.c", "<tessera/core.h>"),
        ]:
            with self.subTest(source=source, include=include):
                result = check(source, include)
                self.assertEqual((result.returncode, result.stdout), (0, ""))

    def test_each_rule_names_the_file_that_breaks_it(self):
        for source, include, words in [
            ("src/core/x.c", '"io/b.h"', "src/core may not use src/io"),
            ("src/core/x.c", '"../io/b.h"', "src/core may not use src/io"),
            ("src/move/x.c", '"runtime/e.h"', "src/move may not use src/runtime"),
            ("src/shard/x.c", "<kernels/d.h>", "src/shard may not use kernels"),
            ("src/train/x.c", '"cli/c.h"', "src/train may not use src/cli"),
            ("include/tessera/x.h", '"core/a.h"', "include/tessera may not use"),
            ("src/cli/x.c", '"core/a.h"', "public headers only"),
            ("bench/x.cu", '"../kernels/d.h"', "public headers only"),
            ("examples/x.c", '"../src/cli/c.h"', "public headers only"),
            ("src/ops/x.c", "<cuda_runtime.h>", "CUDA's headers"),
            ("src/array/x.h", "<nccl.h>", "CUDA's headers"),
            ("src/novel/x.c", "<stdio.h>", "no place in the order"),
        ]:
            with self.subTest(source=source, include=include):
                result = check(source, include)
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stdout, f"^{source}:.*{words}")


class Circles(unittest.TestCase):
    def test_a_circle_is_named_file_by_file(self):
        ring = {"x": "y", "y": "z", "z": "x"}
        result = check_tree({f"src/io/{a}.h": f'#include "io/{b}.h"\n' for a, b in ring.items()})
        self.assertEqual(result.returncode, 1)
        self.assertIn("in a circle", result.stdout)
        for a, b in ring.items():
            self.assertRegex(result.stdout, f"src/io/{a}.h(:|, which) includes src/io/{b}.h")

    def test_two_ways_to_one_header_are_no_circle(self):
        files = {"src/io/x.h": '#include "y.h"\n#include "b.h"\n', "src/io/y.h": '#include "b.h"\n'}
        self.assertEqual(check_tree(files).returncode, 0)


class Mpi(unittest.TestCase):
    LINK = "src/comm/link/mpi_link.h"
    USES = (
        "#include <mpi.h>",
        "#include <tessera/mpi.h>",
        '#include "comm/link/mpi_link.h"',
        "char key[MPI_MAX_INFO_KEY];",
        "TESS_MPI(call());",
        "H5Pset_fapl_mpio(access, world, hints);",
    )

    def check_file(self, source, text):
        return check_tree({self.LINK: "", "include/tessera/mpi.h": "", source: text})

    def test_a_file_that_is_built_without_mpi_may_not_use_it(self):
        for source in "src/io/mpi_x.c", "src/io/storage/x.c", "src/io/storage/mpi_x.h":
            for text in self.USES:
                with self.subTest(source=source, text=text):
                    result = self.check_file(source, text)
                    self.assertEqual(result.returncode, 1)
                    self.assertRegex(result.stdout, f"^{source}:.* may use MPI")

    def test_its_own_files_comments_and_messages_may(self):
        for source, text in [
            ("src/io/storage/mpi_x.c", "\n".join(self.USES)),
            ("src/io/x.c", '/* MPI_Init */ const char *name = "OMPI_MCA_io, MPI_Init";'),
        ]:
            result = self.check_file(source, text)
            self.assertEqual((result.returncode, result.stdout), (0, ""))


class TypeNames(unittest.TestCase):
    DEFINITION = "typedef struct twin {\n  int a;\n} twin;\n"

    def test_each_way_to_define_a_second_type_of_one_name_is_refused(self):
        for text in [
            self.DEFINITION,
            "enum twin { A };",
            "typedef struct { int a; } twin;",
            "typedef unsigned long twin;",
            "typedef char *twin[2];",
            "typedef bool twin(int a);",
            "typedef void (*twin)(int a);",
            "typedef float twin __attribute__((vector_size(16)));",
            "typedef TESS_VECTOR(int) twin;",
        ]:
            with self.subTest(text=text):
                result = check_tree({"src/core/a.h": self.DEFINITION, "src/io/x.c": text})
                self.assertEqual(result.returncode, 1)
                self.assertIn("x.c: defines the type twin, and so does src/core/a.h", result.stdout)

    def test_a_program_may_not_take_a_public_name(self):
        files = dict.fromkeys(["bench/x.c", "include/tessera/core.h"], self.DEFINITION)
        self.assertRegex(check_tree(files).stdout, "^bench/x.c: defines the type twin")

    def test_declarations_comments_and_other_programs_pass(self):
        for source, text in [
            ("src/io/x.c", "typedef struct twin twin;\nstruct twin *pointer;"),
            ("src/io/x.c", '/* struct twin { */ const char *text = "struct twin {";'),
            ("src/cli/x.c", self.DEFINITION),
        ]:
            with self.subTest(source=source, text=text):
                result = check_tree({"src/core/a.h": self.DEFINITION, source: text})
                self.assertEqual((result.returncode, result.stdout), (0, ""))


if __name__ == "__main__":
    unittest.main()
