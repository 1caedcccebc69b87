#!/usr/bin/env python3
"""Times Tessera and its peers in turns on 2 ranks, and prints each one's median over the rounds.

docs/performance.md says what the folder of peers holds.
"""

import argparse
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from chart import TESSERA, Medians, draw_chart, time_text

Timing = tuple[str, str, float]  # the work, the contender, and seconds
Entrant = Callable[[], Iterator[Timing]]

SIDES = (8192, 64)
# Layers, width, heads, vocabulary, batch and sequence.
MODELS = {"small": (4, 128, 4, 256, 16, 128), "124M": (12, 768, 12, 50257, 4, 128)}
STEPS, WARM_STEPS = 8, 2
# The names of a case in `tessera bench`, in the Python peers, and here.
CHECKPOINTS = (
    ("save-rows", "save", "Durable save, 1 GiB"),
    ("restore-rows", "restore", "Cold restore, 1 GiB"),
    ("restore-columns", "restore_as_columns", "Cold restore as columns, 1 GiB"),
    ("background-save", "async_stall", "Stall of a background save, 1 GiB"),
)
MICRO_BATCHES = {"small": 2, "124M": 1}
GROUPS = ("reshard", "checkpoint", *MODELS, "reproducible")
PEERS = ("scalapack", "torch", "jax")


def run(*words: object) -> str:
    command = [str(word) for word in words]
    print(shlex.join(command), file=sys.stderr)
    try:
        done = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        sys.exit(f"compare.py: cannot run it: {error}")
    if done.returncode != 0:
        sys.exit(f"{done.stderr}compare.py: it failed; --without leaves a peer out")
    return done.stdout


def figures(output: str) -> dict[str, float]:
    """From lines of a name and a number."""
    return {row[0]: float(row[1]) for row in map(str.split, output.splitlines()) if len(row) == 2}


def reshard_work(side: int) -> str:
    return f"Rows to columns, {side} x {side}"


def training_work(model: str, parallel: str) -> str:
    return f"Training step, {model}, {parallel}"


class Contest:
    """Each public method but `entrants` runs one contender's program, and yields its timings."""

    def __init__(self, flags: argparse.Namespace, scratch: Path) -> None:
        self.flags, self.scratch = flags, scratch
        self.mpirun = (*shlex.split(flags.mpirun), "-n", 2)

    def _bench(self, case: str, size: int, work: str) -> Iterator[Timing]:
        sizes = ("--least", size, "--most", size, "--repeats", 5 if size >= 2**30 else 9)
        program = self.flags.build / "bin/tessera"
        output = run(*self.mpirun, program, "bench", case, *sizes, "--dir", self.scratch, "--json")
        for name, seconds in json.loads(output)["median_seconds"].items():
            yield work, name, seconds

    def _torchrun(self, script: str, *arguments: object) -> dict[str, float]:
        launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1")
        program = ("--nproc-per-node", 2, self.flags.peers / script)
        return figures(run(self.flags.python, *launcher, *program, *arguments))

    def tessera_reshard(self) -> Iterator[Timing]:
        for side in SIDES:
            yield from self._bench("rows-to-columns", 4 * side * side, reshard_work(side))

    def scalapack(self) -> Iterator[Timing]:
        program = self.scratch / "reshard_mpi"
        if not program.exists():
            run(
                "mpicc",
                "-O2",
                self.flags.peers / "reshard_mpi.c",
                "-lscalapack-openmpi",
                "-o",
                program,
            )
        for side in SIDES:
            seconds = figures(run(*self.mpirun, program, side))
            yield reshard_work(side), "MPI_Alltoallw, subarrays", seconds["alltoallw"]
            yield reshard_work(side), "ScaLAPACK", seconds["psgemr2d"]

    def dtensor(self) -> Iterator[Timing]:
        seconds = self._torchrun("torch_peers.py", "reshard")
        for side in SIDES:
            yield reshard_work(side), "PyTorch DTensor", seconds[f"dtensor_rows_to_columns_{side}"]

    def tessera_checkpoint(self) -> Iterator[Timing]:
        for case, _, work in CHECKPOINTS:
            yield from self._bench(case, 2**30, work)

    def distributed_checkpoint(self) -> Iterator[Timing]:
        seconds = self._torchrun("torch_peers.py", "checkpoint", self.scratch)
        for _, name, work in CHECKPOINTS:
            yield work, "PyTorch Distributed Checkpoint", seconds[f"dcp_{name}"]

    def jax_and_orbax(self) -> Iterator[Timing]:
        python = self.flags.jax_python or self.flags.python
        seconds = figures(run(python, self.flags.peers / "jax_peers.py", self.scratch))
        for side in SIDES if "reshard" in self.flags.only else ():
            yield reshard_work(side), "JAX", seconds[f"jax_rows_to_columns_{side}"]
        for _, name, work in CHECKPOINTS if "checkpoint" in self.flags.only else ():
            yield work, "Orbax", seconds[f"orbax_{name}"]

    def _step_seconds(self, model: str, *flags: object) -> float:
        data, metrics = self.scratch / "data.txt", self.scratch / "metrics.jsonl"
        data.write_text(random.Random(0).randbytes(2**16).hex())
        metrics.unlink(missing_ok=True)
        names = ("layers", "width", "heads", "vocabulary", "batch", "seq")
        sizes = [f"--{name}={size}" for name, size in zip(names, MODELS[model], strict=True)]
        program = (self.flags.build / "bin/tessera-gpt", "--data", data, "--metrics", metrics)
        run(*self.mpirun, *program, *sizes, *flags, "--steps", STEPS, "--sample=0")
        rates = [json.loads(line)["tokens_per_s"] for line in metrics.read_text().splitlines()]
        *_, batch, seq = MODELS[model]
        return batch * seq / float(statistics.median(rates[WARM_STEPS:]))

    def tessera_gpt(self, model: str, parallel: str) -> Iterator[Timing]:
        seconds = self._step_seconds(model, "--parallel", parallel)
        yield training_work(model, parallel), TESSERA, seconds

    def both_modes(self, model: str, parallel: str) -> Iterator[Timing]:
        work = f"{training_work(model, parallel)}, micro-batches of {MICRO_BATCHES[model]}"
        flags = ("--parallel", parallel, "--micro-batch", MICRO_BATCHES[model])
        yield work, TESSERA, self._step_seconds(model, *flags)
        yield work, "Reproducible mode", self._step_seconds(model, *flags, "--reproducible")

    def torch_gpt(self, model: str, parallel: str) -> Iterator[Timing]:
        mode = {"dp": "ddp", "fsdp": "fsdp"}[parallel]
        rate = self._torchrun("torch_gpt.py", mode, *MODELS[model])[f"torch_{mode}_tokens_per_s"]
        *_, batch, seq = MODELS[model]
        yield training_work(model, parallel), f"PyTorch {mode.upper()}", batch * seq / rate

    def entrants(self) -> list[Entrant]:
        listed: list[tuple[set[str], str, Entrant]] = [
            ({"reshard"}, TESSERA, self.tessera_reshard),
            ({"reshard"}, "scalapack", self.scalapack),
            ({"reshard"}, "torch", self.dtensor),
            ({"checkpoint"}, TESSERA, self.tessera_checkpoint),
            ({"checkpoint"}, "torch", self.distributed_checkpoint),
            ({"reshard", "checkpoint"}, "jax", self.jax_and_orbax),
        ]
        for model in MODELS:
            for parallel in ("dp", "fsdp"):
                listed.append(({model}, TESSERA, partial(self.tessera_gpt, model, parallel)))
                listed.append(({model}, "torch", partial(self.torch_gpt, model, parallel)))
                listed.append(
                    ({"reproducible"}, TESSERA, partial(self.both_modes, model, parallel))
                )
        return [
            entrant
            for groups, peer, entrant in listed
            if groups & set(self.flags.only) and peer not in self.flags.without
        ]


def print_table(medians: Medians, samples: dict[str, dict[str, list[float]]]) -> None:
    print("| Work | Contender | Median | Range | Over Tessera's |\n|---|---|--:|--:|--:|")
    for work, row in medians.items():
        for place, (name, seconds) in enumerate(row.items()):
            spread = " to ".join(time_text(end(samples[work][name])) for end in (min, max))
            ratio = "" if name == TESSERA else f"{seconds / row[TESSERA]:.2f}"
            print(
                f"| {'' if place else work} | {name} | {time_text(seconds)} | {spread} | {ratio} |"
            )


def read_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peers", type=Path, help="the folder of the peers' programs")
    add("--build", type=Path, default=Path("build"), help="Tessera's build folder or prefix")
    add("--only", nargs="+", choices=GROUPS, default=GROUPS, help="the work to time")
    add("--without", nargs="+", choices=PEERS, default=(), help="peers to leave out")
    add("--rounds", type=int, default=3, help="turns that each contender gets")
    add("--python", default=sys.executable, help="a Python that has PyTorch")
    add("--jax-python", help="one that has JAX and Orbax, if it is another")
    add("--mpirun", default="mpirun", help="the launcher, with any flags")
    add("--dir", type=Path, default=Path(), help="where checkpoints are written and removed")
    add("--chart", type=Path, help="draw the results in this SVG file")
    flags = parser.parse_args()
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    for folder in (
        flags.peers,
        flags.build,
        flags.dir,
        *([flags.chart.parent] if flags.chart else []),
    ):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return flags


def main() -> None:
    flags = read_flags()
    os.environ.update(
        TESSERA_DEVICE="cpu",
        TESSERA_THREADS="1",
        JAX_PLATFORMS="cpu",
        CUDA_VISIBLE_DEVICES="",
        GLOO_SOCKET_IFNAME="lo",
    )
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory(prefix="tessera-compare-", dir=flags.dir) as scratch:
        for entrant in Contest(flags, Path(scratch).resolve()).entrants() * flags.rounds:
            for work, name, seconds in entrant():
                samples[work][name].append(seconds)
    medians = {
        work: {name: statistics.median(times) for name, times in row.items()}
        for work, row in samples.items()
    }
    print_table(medians, samples)
    if flags.chart:
        draw_chart(medians, flags.chart)


if __name__ == "__main__":
    main()
