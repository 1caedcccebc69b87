"""The program named on the command line passes on 1 to 4 ranks, with either transport."""

import os
import sys
import tempfile
from pathlib import Path

from prefix import Prefix, run

source = Path(sys.argv[1])
if not source.exists():
    print(f"there is no {source}")
    sys.exit(77)

with tempfile.TemporaryDirectory() as scratch:
    program = Prefix(scratch).build(os.environ["CC"], "-std=c11", source)
    for transport in "auto", "mpi":
        for ranks in "1234":
            command = os.environ["TESSERA_MPIEXEC"], "-n", ranks, program, Path(scratch, "tour.h5")
            run(*command, env={**os.environ, "TESSERA_TRANSPORT": transport})
