"""Runs the manual's shell commands against an installation, each page's in order in one folder.

With the argument `shellcheck` it checks all of them instead, those that cannot run here too.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
from pages import PAGES, ROOT, shell_snippets

# A command is left out if it matches one of LEFT_OUT. Otherwise each of its parts must match RUNS,
# or the test fails without running it.
RUNS = r"(mpirun|mpiexec|cc|mpicc|export|mkdir|printf|(bin/)?tessera(-gpt|-tokens)?) "
LEFT_OUT = {
    "it installs or downloads": r"^(sudo|pip|hf|spack|module) ",
    "it needs SLURM": r"^(sbatch|srun|scancel) |scripts/slurm/|tessera-\*\.log",
    "it builds or tests Tessera itself": r"\b(cmake|cpack|ctest)\b|^\.ci/",
    "it is a long script": r"(^|\s)scripts/",
    "it needs a GPU": r"--self-test|tessera-bundle",
    "it is a benchmark, or takes as long": r"\bbench\b|--fit ",
    "it needs more than 9 ranks": r"-n \d\d",
    "it needs a pretrained model": r"\bbase\b|--init model",
    "it needs the Python package": r"^(python3?|torchrun) |convert checkpoints/",
    "it reads a damaged file": r"^tessera verify step\.h5$",
    "install.fortran runs it": r"^mpifort ",
}

# The manual's names for the programs of this build.
PROGRAMS = """
cc() { command "$CC" "$@"; }
mpicc() { command "$MPICC" "$@"; }
mpirun() { command "$TESSERA_MPIEXEC" "$@"; }
mpiexec() { command "$TESSERA_MPIEXEC" "$@"; }
"""

# What a page takes its reader to have, besides the files of write_inputs.
TRAINED = "tessera-gpt --data book.txt --checkpoint-dir run --steps 1 --batch 1"
GIVEN = {
    "attributes.md": "examples/sparks run 10",
    "commands.md": f"""{TRAINED}
        cp run/step-00000001.h5 step.h5 && cp step.h5 step-00001000.h5 && mkdir gpt2
        tessera convert step.h5 gpt2/model.safetensors.index.json --name model
        tessera convert given.npy image.bincode""",
    "tessera-gpt.md": TRAINED,
}
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def write_inputs(folder, build):
    (folder / "build").mkdir()
    for name in "bin", "examples", "build/bin", "build/examples":
        (folder / name).symlink_to(build / Path(name).name)
    readme = (ROOT / "README.md").read_text()
    for name in "first.c", "job.c":
        (folder / name).write_text(re.search(r"```c\n(.*?)```", readme, re.S)[1])
    shutil.copy(ROOT / "examples/sparks/sparks.c", folder)
    (folder / "book.txt").write_text(readme)
    (folder / "held-out.txt").write_text(readme[:1000])
    numpy.save(folder / "given.npy", numpy.zeros((4, 5, 3), "u1"))
    (folder / "Llama-3.1-70B").mkdir()
    (folder / "Llama-3.1-70B/config.json").write_text(json.dumps(LLAMA_70B))


def shortened(command):
    """Training takes one step for every 500 of the manual's."""
    if not re.search(r"tessera-gpt .*--data", command):
        return command
    if "--steps" not in command:
        return f"{command} --steps 1"
    return re.sub(r"--steps (\d+)", lambda steps: f"--steps {int(steps[1]) // 500}", command)


def script_of(page):
    """Each snippet gets a shell of its own. The script is empty if nothing of the page can run."""
    script = ""
    for line, commands in shell_snippets(page):
        kept = []
        for command in commands:
            reasons = [why for why, pattern in LEFT_OUT.items() if re.search(pattern, command)]
            if reasons:
                print(f"{page.name}:{line}: not run, since {reasons[0]}: {command}")
            else:
                known = all(re.match(RUNS, part) for part in re.split(r" && | \| ", command))
                assert known, f"{page.name}:{line}: add it to RUNS or LEFT_OUT: {command}"
                kept.append(shortened(command))
        if not all(command.startswith(("export ", "mkdir ")) for command in kept):
            print("".join(f"{page.name}:{line}: runs: {command}\n" for command in kept), end="")
            script += "\n".join(["(", *kept, ")\n"])
    return script


def run_pages(scratch):
    build, prefix = Path(os.environ["TESSERA_BUILD"]), scratch / "prefix"
    install = [os.environ["TESSERA_CMAKE"], "--install", build, "--prefix", prefix]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL, timeout=120)
    os.environ["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"
    packages = next(prefix.rglob("tessera.pc")).parent
    os.environ["PKG_CONFIG_PATH"] = str(packages)
    scripts = {page: script for page in PAGES if (script := script_of(page))}
    assert set(GIVEN) <= {page.name for page in scripts}
    failed = []
    for page, script in scripts.items():
        folder = scratch / page.stem
        folder.mkdir()
        write_inputs(folder, build)
        script = script.replace("PREFIX/lib/pkgconfig", str(packages))
        # `set -e` alone would let the first half of `a && b` fail.
        script = PROGRAMS + f"{GIVEN.get(page.name, '')}\n{script}".replace(" && ", "\n")
        command = ["bash", "-euo", "pipefail", "-c", script]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
        if done.returncode != 0:
            failed.append(page.name)
            print(f"{page.name} FAILED:{script}{done.stdout}{done.stderr}")
    assert not failed, failed


def check_pages(scratch):
    if not shutil.which("shellcheck"):
        print("skipped: it needs shellcheck")
        sys.exit(77)
    files = []
    for page in PAGES:
        for line, commands in shell_snippets(page):
            files.append(f"{page.name}:{line}")
            (scratch / files[-1]).write_text("\n".join(commands) + "\n")
    # pkg-config's output is meant to be split, and a person at a prompt sees a `cd` fail.
    command = ["shellcheck", "--shell=bash", "--severity=warning", "--exclude=SC2046,SC2164"]
    subprocess.run([*command, *files], cwd=scratch, check=True, timeout=120)


with tempfile.TemporaryDirectory() as temporary:
    (check_pages if sys.argv[1:] == ["shellcheck"] else run_pages)(Path(temporary))
