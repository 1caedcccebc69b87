"""Runs module_test.f90, and reads its files with h5py, which sees Fortran's axes reversed."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from numpy.testing import assert_array_equal

if len(sys.argv) < 2:
    print("skipped: it needs the Fortran module, and MPI's mpi_f08")
    sys.exit(77)

with tempfile.TemporaryDirectory() as folder:
    launch = [os.environ["TESSERA_MPIEXEC"], "-n", "3", sys.argv[1]]
    subprocess.run(launch, cwd=folder, check=True, timeout=200)

    j, i = np.indices((6, 3)) + 1
    numbers = 10 * i + j
    with h5py.File(Path(folder, "types.h5")) as file:
        dtypes = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "f32": "f4", "f64": "f8"}
        expected = {name: numbers.astype(dtype) for name, dtype in dtypes.items()}
        expected["bool"] = numbers % 2 == 1
        expected["c64"] = (numbers * (1 - 1j)).astype("c8")
        expected["c128"] = numbers * (1 - 1j)
        expected["scalar"], expected["answer"] = np.float32(2.5), np.int64(42)
        for name, values in expected.items():
            assert_array_equal(file[name][()], values, name, strict=True)
        assert [axis.label for axis in file["f64"].dims] == ["column", "row"]
        assert np.array(file.attrs["title"]).astype(str) == "answer"
        attributes = {
            "i32": np.int32(7),
            "i64": np.array([1, 2**40]),
            "f32": np.float32(0.5),
            "f64": np.arange(1.0, 7).reshape(2, 3),
        }
        for name, values in attributes.items():
            assert_array_equal(file["f64"].attrs[name], values, name, strict=True)

    steps = sorted(Path(folder, "run").glob("step-*"))
    assert [path.name for path in steps] == ["step-00000004.h5", "step-00000006.h5"]
    with h5py.File(steps[-1]) as file:
        assert_array_equal(file["places"], np.outer([2, 4, 6, 5, 1, 3], [1, -1]))
    with h5py.File(Path(folder, "swapped/step-00000001.h5")) as file:
        assert_array_equal(file["u"], [20, 20, 20])
