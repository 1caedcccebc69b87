"""The .deb that cpack makes. scripts/fresh_debian.sh installs it on a bare system."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from prefix import run

MPIEXEC = os.environ["TESSERA_MPIEXEC"]


def owner(path):
    """The Debian package that holds the file, under either of /lib's two names."""
    real = os.path.realpath(path)
    command = "dpkg-query", "--search", real, real.removeprefix("/usr")
    return subprocess.run(command, capture_output=True, text=True).stdout.partition(":")[0]


if not (shutil.which("dpkg-shlibdeps") and shutil.which("file") and owner(MPIEXEC)):
    print("skipped: it needs dpkg-dev, file, and an MPI from a Debian package")
    sys.exit(77)

with tempfile.TemporaryDirectory() as scratch:
    config = Path(os.environ["TESSERA_BUILD"], "CPackConfig.cmake")
    run(os.environ["TESSERA_CPACK"], "--config", config, cwd=scratch)
    [package] = Path(scratch).glob("tessera_*.deb")
    run("dpkg-deb", "--extract", package, scratch)
    [library] = Path(scratch, "usr").rglob("libtessera.so")

    needed = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", library))
    places = dict(re.findall(r"(\S+) => (\S+)", run("ldd", library)))
    wanted = {owner(places[name]) for name in needed if name in places} | {owner(MPIEXEC)}
    depends = run("dpkg-deb", "--field", package, "Depends")
    named = set(re.findall(r"(?:^|[,|] )([^ ,\n]+)", depends))
    # OpenBLAS is loaded at run time. Debian names it by a package that picks a threading variant.
    if b"libopenblas.so.0" in library.read_bytes():
        wanted.add("libopenblas0")
    lacking = wanted - named
    assert len(wanted) >= 7 and not lacking, f"{lacking} of {wanted} are not in {depends}"
    assert not re.search(r"cuda|nccl|-dev\b", depends), depends

    program = Path(scratch, "job")
    links = f"-I{scratch}/usr/include", library, f"-Wl,-rpath,{library.parent}", "-lm"
    run(os.environ["CC"], Path(__file__).with_name("tour.c"), *links, "-o", program)
    run(MPIEXEC, "-n", "2", program, "tour.h5", cwd=scratch)
    run(Path(scratch, "usr/bin/tessera"), "verify", "tour.h5", cwd=scratch)
