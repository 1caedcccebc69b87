#!/usr/bin/env python3
"""Runs a command, and prints the greatest PSS that any one of its processes had, and all together.

PSS deals each shared page among the processes that map it, so it is fair both to shared libraries
and to ranks that read each other's buffers. It is sampled, so a very short peak can be missed.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def family_of(process: int) -> Iterator[int]:
    yield process
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from family_of(int(child))


def kibibytes_of(process: int) -> int:
    with contextlib.suppress(OSError):
        found = re.search(r"^Pss: +(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text(), re.M)
        return int(found[1]) if found else 0
    return 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--interval", type=float, default=0.2, help="seconds between samples")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    flags = parser.parse_args()
    if not flags.command:
        parser.error("the command is missing")
    peak = summed = 0
    with subprocess.Popen(flags.command) as job:
        while job.poll() is None:
            sizes = [kibibytes_of(process) for process in family_of(job.pid)]
            peak, summed = max(peak, *sizes), max(summed, sum(sizes))
            time.sleep(flags.interval)
    print(f"peak_pss_mib {peak / 1024:.0f}")
    print(f"peak_summed_pss_mib {summed / 1024:.0f}")
    sys.exit(job.returncode)


if __name__ == "__main__":
    main()
