"""What configuring says when a system package is missing, with the options that pip gives."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import tomllib

CMAKE, SOURCE = os.environ["TESSERA_CMAKE"], Path(os.environ["TESSERA_SOURCE"])
PROJECT = tomllib.loads((SOURCE / "pyproject.toml").read_text())
PIP = PROJECT["tool"]["scikit-build"]["cmake"]["define"] | {"SKBUILD": "2", "TESSERA_CUDA": "OFF"}
ADVICE = re.search(r"apt install ((?:.*\\\n)*.*)", (SOURCE / "docs/python.md").read_text())
DOCUMENTED = set(ADVICE[1].split()) - {"\\"}
# The advice is about the system's packages, so a module's or conda's libraries stay out of sight.
SYSTEM = {"PATH": os.defpath}


def is_installed(package):
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}", package]
    return subprocess.run(query, capture_output=True, text=True).stdout == "installed"


def asked_for(hidden, hides_pkg_config_files=False):
    with tempfile.TemporaryDirectory() as build:
        options = [f"-D{name}={value}" for name, value in (PIP | hidden).items()]
        variables = {"PKG_CONFIG_LIBDIR": build, "PKG_CONFIG_PATH": ""}
        result = subprocess.run(
            [CMAKE, "-S", SOURCE, "-B", build, *options],
            env=SYSTEM | (variables if hides_pkg_config_files else {}),
            capture_output=True,
            text=True,
        )
    found = re.search(r"sudo apt install (.*)", result.stderr)
    assert result.returncode != 0 and found, result.stderr
    return found[1].split()


class Missing(unittest.TestCase):
    def test_only_the_missing_package_is_named(self):
        if absent := sorted(p for p in DOCUMENTED - {"build-essential"} if not is_installed(p)):
            self.skipTest(f"it hides one package at a time, but {' '.join(absent)} are missing too")
        for package, hidden in [
            ("pkg-config", {"CMAKE_DISABLE_FIND_PACKAGE_PkgConfig": "ON"}),
            ("libhdf5-dev", {"CMAKE_DISABLE_FIND_PACKAGE_HDF5": "ON"}),
            ("python3-dev", {"CMAKE_DISABLE_FIND_PACKAGE_Python": "ON"}),
        ]:
            self.assertEqual(asked_for(hidden), [package])

    def test_the_libraries_are_named_at_once_as_the_docs_name_them(self):
        hidden = {
            "CMAKE_DISABLE_FIND_PACKAGE_HDF5": "ON",
            "RANDOM123_INCLUDE_DIR": "OFF",
            "TESSERA_PROTOC_GEN_C": "OFF",
        }
        others = {"build-essential", "pkg-config", "python3-dev"}
        self.assertEqual(set(asked_for(hidden, True)), DOCUMENTED - others)


if __name__ == "__main__":
    if not (shutil.which("dpkg-query") and is_installed("gcc") and is_installed("pkg-config")):
        print("skipped: it needs Debian's gcc and pkg-config")
        sys.exit(77)
    unittest.main()
