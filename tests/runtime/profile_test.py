"""TESSERA_PROFILE prints one table, and TESSERA_TRACE writes one trace of all ranks."""

import json
import os
import subprocess
import tempfile
import unittest
from collections import Counter, namedtuple
from pathlib import Path

Row = namedtuple("Row", "calls seconds share imbalance slowest mib")


def run(*arguments, **variables):
    program = Path(os.environ["TESSERA_TEST_BIN"], "test_profiled")
    command = [os.environ["TESSERA_MPIEXEC"], "-n", "2", program, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def read_table(text):
    """The rows by their paths below the whole run."""
    _, table = text.split("tessera: the profile of 2 ranks\n")
    heading, *lines = table.splitlines()
    column = heading.index("operation")
    rows, path = {}, ()
    for line in lines:
        name = line[column:].lstrip()
        path = (*path[: (len(line) - column - len(name)) // 2], name)
        rows[path[1:]] = Row(*(float(figure.rstrip("%")) for figure in line[:column].split()))
    return rows


class ProfileTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder, "trace.json")
            trace.write_text("an older, longer file" * 10000)
            done = run(TESSERA_PROFILE="1", TESSERA_TRACE=str(trace))
            assert done.returncode == 0 and done.stdout == "", done.stderr
            cls.rows = read_table(done.stderr)
            cls.events = json.loads(trace.read_text())["traceEvents"]

    def test_an_inserted_reshard_stands_under_its_operation(self):
        (path,) = (path for path in self.rows if path[:-1] == ("tess_add",))
        self.assertRegex(path[-1], r" of f32 \[1024, 512\] from .*_,ranks.* to .*ranks")
        for row in (path, ("tess_add",)):
            self.assertEqual((self.rows[row].calls, self.rows[row].mib), (3, 3))
        self.assertEqual(self.rows[()].mib, 3)

    def test_gradients_stand_under_the_backward_pass(self):
        self.assertEqual(self.rows["tess_backward", "tess_add"].calls, 3)

    def test_the_rank_that_works_alone_is_the_slowest(self):
        row = self.rows["tess_trim",]
        self.assertEqual((row.calls, row.imbalance, row.slowest), (1, 2, 1))

    def test_the_trace_has_each_ranks_spans_and_they_nest(self):
        names = {e["args"]["name"]: e["pid"] for e in self.events if e["ph"] == "M"}
        self.assertEqual(list(names), ["rank 0", "rank 1"])
        for rank, pid in enumerate(names.values()):
            spans = [e for e in self.events if e["ph"] == "X" and e["pid"] == pid]
            counts = Counter(span["name"] for span in spans)
            self.assertEqual((counts["tess_backward"], counts["tess_trim"]), (3, rank))
            ends = []
            for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
                ends = [end for end in ends if end > span["ts"] + 1e-4]
                self.assertEqual(not ends, span["name"] == "the whole run")
                ends.append(span["ts"] + span["dur"])
                self.assertLessEqual(ends[-1], min(ends) + 1e-4)

    def test_the_table_is_bounded_and_loses_no_call(self):
        rows = read_table(run("300", TESSERA_PROFILE="1").stderr)
        moves = [row for path, row in rows.items() if path[:-1] == ("tess_reshard",)]
        self.assertEqual((len(moves), sum(row.calls for row in moves)), (257, 300))

    def test_a_trace_that_cannot_be_written_is_an_error(self):
        for path, cause in (("/nowhere/t.json", "No such file"), ("/dev/full", "No space left")):
            done = run("1", TESSERA_TRACE=path)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(f"cannot write the trace to {path} (TESSERA_TRACE): {cause}", done.stderr)


if __name__ == "__main__":
    unittest.main()
