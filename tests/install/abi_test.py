"""scripts/abi.py, on a copy of the headers that is changed in each way that matters."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LAST_SCOPE_OPTION = "} tess_scope_options;"


class Abi(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.include = shutil.copytree(ROOT / "include", Path(scratch.name, "include"))
        self.list = Path(scratch.name, "abi.txt")
        self.list.touch()
        self.assertEqual(self.abi("--update"), (0, ""))

    def abi(self, *flags):
        places = "--include", self.include, "--list", self.list
        command = sys.executable, ROOT / "scripts/abi.py", *places, *flags
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode, result.stderr

    def edit(self, old, new):
        [header] = (path for path in self.include.rglob("*.h") if old in path.read_text())
        header.write_text(header.read_text().replace(old, new))

    def test_each_break_is_named_and_cannot_be_added_to_the_list(self):
        listed = self.list.read_text()
        cases = [
            (" tess_trim(", " tess_shrink(", "function tess_trim is gone"),
            ("imagine(int rank_count,", "imagine(long rank_count,", "function tess_imagine was"),
            ("(*tess_fault_handler)(", "(*tess_fault_handler)(int rank, ", "tess_fault_handler"),
            ("  TESS_BF16,", "  TESS_F8, TESS_BF16,", "TESS_F32 was `12`, and is `13`"),
            ("TESS_MAX_INPUTS 16", "TESS_MAX_INPUTS 8", "constant TESS_MAX_INPUTS was"),
            ("double timeout;", "int64_t timeout;", "tess_init_options.timeout was `40 double`"),
            ("int64_t no_tape;", "int64_t early, no_tape;", "tess_scope_options.no_tape was"),
            ("} tess_scope;", "int more; } tess_scope;", "struct tess_scope was `16`"),
            ("  int64_t dims[TESS", "  int hole; int64_t dims[TESS", "tess_shape.hole is new"),
        ]
        for old, new, _ in cases:
            self.edit(old, new)
        for flags in [], ["--update"]:
            status, said = self.abi(*flags)
            self.assertEqual(status, 1)
            for _, _, words in cases:
                self.assertIn(words, said)
        self.assertEqual(self.list.read_text(), listed)

    def test_additions_pass_and_are_held_once_they_are_listed(self):
        addition = f"int64_t later;\n{LAST_SCOPE_OPTION}\nTESS_API int tess_new(void);"
        self.edit(LAST_SCOPE_OPTION, addition)
        self.assertEqual(self.abi()[0], 0)
        self.assertEqual(self.abi("--complete")[0], 1)
        self.assertEqual(self.abi("--update"), (0, ""))
        self.assertEqual(self.abi("--complete"), (0, ""))
        self.edit(addition, LAST_SCOPE_OPTION)
        status, said = self.abi()
        self.assertEqual(status, 1)
        self.assertRegex(said, "(?s)tess_new is gone.*struct tess_scope_options was.*later is gone")


if __name__ == "__main__":
    unittest.main()
