#!/usr/bin/env bash
# Builds the Python wheel of the last commit, repairs it to need no system package, and tests both.
#   scripts/check_wheel.sh FOLDER [pip's options for the build...]
# The repaired wheel is left in FOLDER. It downloads from PyPI, and needs root for a chroot.
set -euo pipefail
(($#)) || { echo "usage: $0 FOLDER [pip's options for the build...]" >&2 && exit 2; }
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p -- "$1"
wheels=$(realpath -- "$1")
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export TESSERA_DEVICE=cpu PIP_DISABLE_PIP_VERSION_CHECK=1

# Computes, saves if asked to, and reads the file with the package and with its command.
cat >use.py <<'END'
import subprocess, sys
import numpy, tessera

values = numpy.arange(12.0).reshape(4, 3)
x = tessera.init().from_local(values)
y = x @ x.T
if sys.argv[2:] == ["save"]:
    tessera.save({"y": y}, sys.argv[1], step=7)
with tessera.open(sys.argv[1]) as file:
    assert file.step == 7 and (file["y"][1:] == (values @ values.T)[1:]).all()
    assert (file["y"][...] == y.numpy()).all()
subprocess.run([sys.prefix + "/bin/tessera", "verify", sys.argv[1]], check=True)
END

echo "== from a git URL, outside the checkout"
mkdir jail
python3 -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir built "$@" \
  "git+file://$root@$(git -C "$root" rev-parse HEAD)"
venv/bin/pip install --quiet built/*.whl
venv/bin/python use.py jail/y.h5 save

echo "== repaired"
venv/bin/pip install --quiet --target tools auditwheel patchelf
# NVIDIA's libraries are left to PyTorch, which must share them.
PATH=$work/tools/bin:$PATH PYTHONPATH=tools venv/bin/python -m auditwheel repair \
  --exclude 'libnccl.so.*' --exclude 'libcublas*.so.*' --wheel-dir repaired built/*.whl
venv/bin/pip install --quiet --force-reinstall --no-deps repaired/*.whl

echo "== in a chroot that has only Python, and what Python and NumPy need"
python=$(realpath venv/bin/python)
library=$(venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
{
  printf '%s\n' "$python"
  ldd "$python" "$library"/lib-dynload/*.so | grep -o '/[^ ]* (' | tr -d ' ('
  # Every manylinux wheel may count on these.
  ldconfig -p | grep -E '^\s(libstdc\+\+|libgcc_s|libz|libresolv|libpthread|libdl|librt)\.so\.' |
    grep -o '/.*'
} | sort -u | xargs cp --parents --dereference --target-directory jail
cp --parents --recursive --no-dereference --target-directory jail "$library" "$work/venv" "$work/use.py"
ln -sf "$python" "jail$work/venv/bin/python3"
# There is no /proc, so nothing is saved, and the loader is told where the command lies.
LD_ORIGIN_PATH=$(echo "$work"/venv/lib/*/site-packages/tessera/bin) \
  chroot jail "$work/venv/bin/python" "$work/use.py" /y.h5

echo "== the package's tests, beside h5py"
venv/bin/pip install --quiet h5py
for suite in array checkpoint; do venv/bin/python -B "$root/tests/python/${suite}_test.py" 2; done

cp repaired/*.whl "$wheels"
du -h "$wheels/$(basename repaired/*.whl)"
