"""What scripts/setup.sh installs, on a PATH whose package tools only record their arguments."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SETUP = Path(__file__).resolve().parents[2] / "scripts/setup.sh"
NEEDS = "need present true; need packaged false; need absent false; need unprobed"
INSTALL = "install --yes --no-install-recommends absent unprobed"


def install(user, tools, needs=NEEDS):
    """Gives the result, and the tools' calls. `tools` maps each name to its exit status."""
    with tempfile.TemporaryDirectory(prefix="with space ") as folder:
        log = Path(folder, "calls")
        log.touch()
        mocks = {name: f'echo {name} "$@" >>"{log}"; exit {code}' for name, code in tools.items()}
        mocks["id"] = f"echo {user}"
        mocks["dpkg-query"] = '[ "$3" = packaged ] && printf installed'
        for name, body in mocks.items():
            Path(folder, name).write_text(f"#!/bin/sh\n{body}\n")
            Path(folder, name).chmod(0o755)
        for name in "dirname", "env", "nproc":
            Path(folder, name).symlink_to(shutil.which(name))
        script = f'set -euo pipefail; source "$1"; {needs}; install_missing'
        result = subprocess.run(
            [shutil.which("bash"), "-c", script, "demo.sh", SETUP],
            env={"PATH": folder},
            capture_output=True,
            text=True,
        )
        return result, log.read_text().splitlines()


class Setup(unittest.TestCase):
    def test_root_installs_only_what_is_missing_and_says_which(self):
        result, calls = install(0, {"apt-get": 0, "sudo": 0})
        self.assertEqual(result.returncode, 0)
        self.assertIn("Installing absent unprobed\n", result.stdout)
        self.assertRegex(calls[-1], f"^apt-get .*{INSTALL}$")

    def test_a_user_goes_through_sudo(self):
        result, calls = install(1000, {"apt-get": 0, "sudo": 0})
        self.assertEqual(result.returncode, 0)
        self.assertRegex(calls[-1], f"^sudo .*apt-get .*{INSTALL}$")

    def test_with_nothing_missing_nothing_is_asked_of_anyone(self):
        result, calls = install(1000, {"apt-get": 0, "sudo": 0}, "need present true")
        self.assertEqual((result.returncode, result.stdout, calls), (0, "", []))

    def test_a_header_is_found_wherever_a_module_may_put_it(self):
        with tempfile.TemporaryDirectory(prefix="with space ") as prefix:
            Path(prefix, "include").mkdir()
            Path(prefix, "include/only_here.h").touch()
            for variables, found in [
                ({}, False),
                ({"CMAKE_PREFIX_PATH": f"{prefix}:/none"}, True),
                ({"CMAKE_PREFIX_PATH": "/none", "CPATH": f"{prefix}/include"}, True),
            ]:
                command = "bash", "-c", 'source "$1"; has_header only_here.h', "demo.sh", SETUP
                result = subprocess.run(command, env=os.environ | variables, capture_output=True)
                self.assertEqual(result.returncode == 0, found, variables)

    def test_what_cannot_be_installed_is_listed(self):
        for user, tools, words in [
            (0, {}, "no apt-get"),
            (1000, {"apt-get": 0}, "root or sudo"),
            (0, {"apt-get": 100}, "apt-get failed"),
        ]:
            with self.subTest(words):
                result, _ = install(user, tools)
                self.assertEqual(result.returncode, 1)
                self.assertRegex(result.stderr, f"^demo.sh: .*{words}.*: absent unprobed\n$")


if __name__ == "__main__":
    unittest.main()
