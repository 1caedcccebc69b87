"""The include-order check, on small trees that break each rule."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check_includes.py"
HEADERS = ["include/tessera/core.h", "src/core/a.h", "src/io/b.h", "src/cli/c.h", "kernels/d.h"]


def check(source, include):
    with tempfile.TemporaryDirectory() as root:
        for name, text in {**dict.fromkeys(HEADERS, ""), source: f"#include {include}\n"}.items():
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


if __name__ == "__main__":
    unittest.main()
