"""The program of docs/fortran.md, built against a moved prefix in both of its ways."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
from prefix import Prefix, run

if len(sys.argv) < 2:
    print("skipped: it needs the Fortran module, and MPI's mpi_f08")
    sys.exit(77)

page = Path(os.environ["TESSERA_SOURCE"], "docs/fortran.md").read_text()
program, reserve = re.findall(r"```fortran\n(.*?)```", page, re.S)
[lines] = re.findall(r"```cmake\n(.*?)```", page, re.S)
[compile_line] = re.findall(r"```sh\n(.*?)\n```", page, re.S)
MODULE = """module particles
use iso_fortran_env
use tessera
implicit none
type(tess_state) :: state
integer(int64), target :: count
real(real64), allocatable, target :: position(:, :)
contains
"""
PROJECT = """cmake_minimum_required(VERSION 3.22)
project(Counter LANGUAGES Fortran)
add_executable(counter counter.f90)
"""

with tempfile.TemporaryDirectory() as scratch:
    prefix = Prefix(scratch)
    Path(scratch, "counter.f90").write_text(f"{MODULE}{reserve}end module\n{program}")
    Path(scratch, "CMakeLists.txt").write_text(PROJECT + lines)
    environment = {**os.environ, "PKG_CONFIG_PATH": str(prefix.library.parent / "pkgconfig")}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "tessera-fortran", env=environment))
    # The prefix has a space in its name, so the line needs `eval`.
    script = f'mpifort() {{ command "$0" "$@"; }}; eval "{compile_line}"'
    run("bash", "-c", script, sys.argv[1], cwd=scratch, env=environment)
    Path(scratch, "untargeted.f90").write_text(program.replace(", target", ""))
    command = [sys.argv[1], "-fsyntax-only", "untargeted.f90", *flags]
    refused = subprocess.run(command, cwd=scratch, capture_output=True, text=True, timeout=60)
    assert refused.returncode != 0 and "tess_memory_of" in refused.stderr, refused
    cmake = os.environ["TESSERA_CMAKE"]
    run(cmake, "-S", ".", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix.path}", cwd=scratch)
    run(cmake, "--build", "build", cwd=scratch)

    launch = os.environ["TESSERA_MPIEXEC"], "-n"
    assert run(*launch, "2", "./counter", cwd=scratch) == "1.0\n"
    assert run(*launch, "3", "build/counter", cwd=scratch) == "2.0\n"
    with h5py.File(Path(scratch, "counter.h5")) as file:
        assert file["u"].shape == (24, 8) and (file["u"][:] == 2).all()
