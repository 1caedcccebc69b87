"""SIGKILLs at random moments of saving lose no committed step, and never yield a wrong value."""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

try:
    import h5py
    import numpy as np
except ImportError as error:
    print(error)
    sys.exit(77)

FOREVER = 10**9


def launch(ranks, *arguments):
    saver = Path(os.environ["TESSERA_TEST_BIN"], "test_saver")
    return subprocess.Popen(
        [os.environ["TESSERA_MPIEXEC"], "-n", str(ranks), saver, *map(str, arguments)],
        env={**os.environ, "OMPI_MCA_odls_base_sigkill_timeout": "0"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def numbers(word, lines):
    return [int(line.split()[1]) for line in lines if line.startswith(word + " ")]


def newest_step(folder):
    """Checks every file with a step's name by another reader than Tessera's."""
    assert not list(folder.glob("*.damaged"))
    steps = [0]
    for path in folder.glob("step-*.h5"):
        steps.append(int(path.stem.removeprefix("step-")))
        with h5py.File(path) as file:
            values = file["array"][:].ravel()
            assert file["step"][()] == steps[-1], path
        assert np.array_equal(values, np.arange(1001 * 700) + steps[-1]), path
    return max(steps)


def finish(folder, ranks, step):
    output = launch(ranks, folder, "blocking", step + 1).communicate(timeout=120)[0]
    assert numbers("resumed", output.splitlines()) == [step], output
    assert sorted(os.listdir(folder)) == [".owner", f"step-{step + 1:08}.h5"]


def an_old_step_stays_until_the_new_one_is_durable(folder):
    job = launch(2, folder, "background", FOREVER, 2)
    output = job.communicate(timeout=120)[0]
    assert job.returncode != 0 and numbers("durable", output.splitlines())[-1] == 1, output
    assert len(list(folder.glob("step-00000002.h5.*.partial"))) == 1
    finish(folder, 3, 1)


def kill_once(folder, draw, committed):
    ranks = draw.randint(1, 4)
    mode = draw.choice(["blocking", "background"])
    victims = draw.sample(range(ranks), draw.choice([1, ranks]))
    # The moment falls within the length of a save, however fast this machine is.
    saves, part = draw.randint(2, 4), draw.random()
    job = launch(ranks, folder, mode, FOREVER)
    lines, times = [], []
    try:
        for line in job.stdout:
            lines.append(line)
            times += [time.monotonic()] * line.startswith("durable ")
            if len(times) >= saves and len(numbers("process", lines)) == ranks:
                break
        else:
            raise AssertionError("".join(lines))
        time.sleep(part * (times[-1] - times[0]) / (len(times) - 1))
        for victim in victims:
            with contextlib.suppress(ProcessLookupError):
                os.kill(numbers("process", lines)[victim], signal.SIGKILL)
        job.wait(timeout=120)
        lines += job.stdout.readlines()
    finally:
        job.terminate()
    assert numbers("resumed", lines) == [committed], "".join(lines)
    newest = newest_step(folder)
    assert newest >= max(numbers("durable", lines)), "".join(lines)
    return newest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    flags = parser.parse_args()
    draw = random.Random(flags.seed)
    with tempfile.TemporaryDirectory() as scratch:
        an_old_step_stays_until_the_new_one_is_durable(Path(scratch, "keep one"))
        folder = Path(scratch, "kills")
        step = unfinished = 0
        for _ in range(flags.kills):
            step = kill_once(folder, draw, step)
            unfinished += any(folder.glob("*.partial"))
        finish(folder, 2, step)
    print(f"{flags.kills} kills in {step} steps, of which {unfinished} left an unfinished file:")
    print("no committed step was lost, and no value was wrong")


if __name__ == "__main__":
    main()
