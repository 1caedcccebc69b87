"""Other readers see in a checkpoint what the format's page says that they will."""

import lzma
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import h5py
    import numpy as np
    import reader
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

COMMITTED = Path(__file__).parent / "data" / "version-1.h5"
RELEASED = COMMITTED.with_name("wide-0.1.0.h5.xz")  # `save-wide` of that release, on two ranks
TYPES = {"bool": "?", "bf16": "<f4"} | {
    f"{kind}{8 * size}": f"<{kind}{size}"
    for kind, sizes in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}


BYTES = {"bytes/some": np.frombuffer(b'\x80\0"\033[2J.', "u1"), "bytes/none": np.zeros(0, "u1")}


def sample(ranks, *arguments):
    program = Path(os.environ["TESSERA_TEST_BIN"]) / "test_io_sample"
    command = [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks), program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def expected(ranks):
    values = {f"iota/{name}": np.arange(15).reshape(3, 5).astype(t) for name, t in TYPES.items()}
    values |= {f"own/{rank}": np.array([2 * rank, 2 * rank + 1]) for rank in range(ranks)}
    return values | {
        "empty": np.zeros((0, 3), "f4"),
        "вес 1/重み": np.array(2.5, "f4"),
        "integer": np.array(-5),
        "real": np.array(0.1),
        "text": np.array("naïve".encode()),
    }


def decode(entry):
    if entry.kind == "string":
        return np.array(entry.data[:-1])
    if entry.dtype == "bf16":
        return (
            (np.frombuffer(entry.data, "<u2").astype("<u4") << 16).view("<f4").reshape(entry.shape)
        )
    return np.frombuffer(entry.data, TYPES[entry.dtype]).reshape(entry.shape)


class Format(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.folder)
        cls.fresh = cls.folder / "fresh.h5"
        saved = sample(3, "save-wide", cls.fresh)
        assert saved.returncode == 0, saved.stderr
        wide = np.arange(601 * 1001, dtype="i4").reshape(601, 1001)
        cls.files = {cls.fresh: expected(3) | {"wide": wide}, COMMITTED: expected(2)}
        cls.with_bytes = cls.folder / "bytes.h5"
        saved = sample(2, "save-bytes", cls.with_bytes)
        assert saved.returncode == 0, saved.stderr
        cls.files[cls.with_bytes] = expected(2) | BYTES

    def assert_same(self, actual, right):
        self.assertEqual((actual.dtype, actual.shape), (right.dtype, right.shape))
        np.testing.assert_array_equal(actual, right)

    def copy_of_committed(self):
        return shutil.copyfile(COMMITTED, self.folder / "copy.h5")

    def test_a_reader_written_from_the_page_reads_every_entry(self):
        for path, values in self.files.items():
            checkpoint = reader.read(path)
            self.assertEqual(checkpoint.step, 100)
            self.assertEqual(list(checkpoint.entries), sorted(values, key=str.encode))
            for name, right in values.items():
                self.assert_same(decode(checkpoint.entries[name]), right)
            lines = sum(-(-len(entry.data) // 4096) for entry in checkpoint.entries.values())
            self.assertEqual(sum(checkpoint.index["channel_lines"]), lines)

    def test_bytes_are_marked_by_a_key_that_an_earlier_reader_passes_over(self):
        checkpoint = reader.read(self.with_bytes)
        marked = {name for name, entry in checkpoint.entries.items() if entry.kind == "bytes"}
        self.assertEqual(marked, set(BYTES))
        kinds = {entry["kind"] for entry in checkpoint.index["entries"]}
        self.assertEqual(kinds, {"array", "string", "opaque"})

    def test_the_commands_show_and_compare_bytes(self):
        def tessera(*arguments):
            program = Path(os.environ["TESSERA_BIN"], "tessera")
            return subprocess.run([program, *arguments], capture_output=True, text=True).stdout

        shown = tessera("show", self.with_bytes, "bytes/some")
        self.assertIn(r'b"\x80\x00\x22\x1b[2J."  Bytes[8] in', shown)
        self.assertIn('b""  Bytes[0] in', tessera("show", self.with_bytes, "bytes/none"))
        self.assertEqual(tessera("inspect", self.with_bytes, "--json").count('"kind": "bytes"'), 2)
        other = self.folder / "other.h5"
        for text, lengths in [("12345678", "8 and 8"), ("1", "8 and 1")]:
            self.assertEqual(sample(1, "save-bytes", other, text).returncode, 0)
            difference = tessera("diff", self.with_bytes, other, "--name=bytes", "--atol=999")
            self.assertIn(f"bytes/some: the bytes differ: there are {lengths}", difference)
            self.assertIn("different: 1 of 2", difference)

    def test_h5py_reads_every_entry_by_name_at_the_same_offset(self):
        for path, values in self.files.items():
            entries = reader.read(path).entries
            with h5py.File(path) as file:
                self.assertEqual(file["_tessera/header"][2], 100)
                for name, right in values.items():
                    self.assert_same(np.asarray(file[name][()]), right)
                    offset = entries[name].offset if right.size else None
                    self.assertEqual(file[name].id.get_offset(), offset)

    @unittest.skipUnless(shutil.which("h5dump"), "h5dump is not installed")
    def test_h5dump_reads_the_whole_file(self):
        dump = subprocess.run(["h5dump", COMMITTED], capture_output=True, text=True, check=True)
        self.assertEqual(dump.stderr, "")
        self.assertEqual(dump.stdout.count("(2,0): 10, 11, 12, 13, 14"), len(TYPES) - 1)

    def test_the_committed_checkpoint_still_restores(self):
        checked = sample(2, "check", COMMITTED)
        self.assertEqual((checked.returncode, checked.stderr), (0, ""))

    def test_an_equal_state_has_the_digest_and_the_bytes_that_the_first_release_gave_it(self):
        old, new = self.folder / "old.h5", self.folder / "new.h5"
        old.write_bytes(lzma.decompress(RELEASED.read_bytes()))
        self.assertEqual(sample(2, "save-wide", new).returncode, 0)
        self.assertEqual(reader.read(new).digest, reader.read(old).digest)
        self.assertEqual(reader.read(new).entries, reader.read(old).entries)

    def test_a_checkpoint_that_h5py_annotated_restores_with_a_warning(self):
        path = self.copy_of_committed()
        with h5py.File(path, "r+") as file:
            file.attrs["note"] = "the best so far"
            file["extra"] = np.arange(5000)
        checked = sample(2, "check", path)
        self.assertEqual(checked.returncode, 0, checked.stderr)
        self.assertEqual(checked.stderr.count("edited"), 1)

    def test_a_value_that_h5py_changed_fails_its_checksum(self):
        path = self.copy_of_committed()
        with h5py.File(path, "r+") as file:
            file["iota/f32"][1, 1] = 99
        checked = sample(2, "check", path)
        self.assertIn('"iota/f32" is damaged', checked.stderr)
        self.assertNotIn("HDF5-DIAG", checked.stderr)
        with self.assertRaisesRegex(ValueError, "iota/f32"):
            reader.read(path)


if __name__ == "__main__":
    unittest.main()
