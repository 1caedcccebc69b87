"""Runs the manual's snippets in which other packages read Tessera's files."""

import contextlib
import os
import re
import sys
import tempfile

from pages import PAGES, snippets

try:
    import h5netcdf  # noqa: F401
    import h5py
    import ml_dtypes
    import numpy
    import xarray
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

import tessera


def write_files():
    """Those that the snippets name."""
    ctx = tessera.init("self")
    weight = ctx.ones((2, 3), dtype="float32")
    tessera.save({"model": {"weight": weight, "w": weight.astype("float8_e4m3fn")}}, "step-100.h5")
    fields = {
        "temperature": ctx.ones((3, 2, 2)),
        "z": ctx.array(numpy.arange(3.0)),
        "particles": {"mass": ctx.ones((4,))},
    }
    axes = {"temperature": "z,y,x", "z": "z", "particles/mass": "particle"}
    os.mkdir("run")
    for path in "step-00000100.h5", "run/step-00000100.h5":
        tessera.save(fields, path, step=100, axes=axes)


count = 0
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    write_files()
    for page in PAGES:
        for line, code in snippets(page, "python"):
            if not re.search(r"\b(h5py|ml_dtypes|xarray)\.", code):
                continue
            print(f"{page.name}:{line}", flush=True)
            with h5py.File("step-100.h5") as file:
                given = {"h5py": h5py, "ml_dtypes": ml_dtypes, "xarray": xarray, "file": file}
                exec(compile("\n" * (line - 1) + code, page, "exec"), given)
            count += 1
assert count > 0
