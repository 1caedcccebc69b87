"""Installs the build, moves it, and compiles programs against it as a user would."""

import os
import shlex
import subprocess
from pathlib import Path


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


class Prefix:
    def __init__(self, scratch):
        self.first = first = Path(scratch, "first")
        run(
            os.environ["TESSERA_CMAKE"], "--install", os.environ["TESSERA_BUILD"], "--prefix", first
        )
        # pkgconf escapes a space in its own folder's name; the original pkg-config does not.
        is_pkgconf = subprocess.run(["pkg-config", "--about"], capture_output=True).returncode == 0
        self.path = first.rename(Path(scratch, "moved here" if is_pkgconf else "moved"))
        self.library = next(self.path.rglob("libtessera.so"))

    def pkg_config(self, *questions):
        environment = {**os.environ, "PKG_CONFIG_PATH": str(self.library.parent / "pkgconfig")}
        return shlex.split(run("pkg-config", *questions, "tessera", env=environment))

    def build(self, compiler, *arguments):
        program = self.path.parent / "program"
        flags = ["-Wall", "-Wextra", "-Werror", *os.environ["CFLAGS"].split()]
        libraries = self.pkg_config("--cflags", "--libs")
        run(compiler, *flags, *arguments, *libraries, "-lm", "-o", program)
        return program
