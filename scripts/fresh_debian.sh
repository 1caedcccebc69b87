#!/usr/bin/env bash
# Follows the README in a new minimal Debian, as a user with sudo. Then it installs the .deb that
# was built there into a second one, which has no compiler, and runs a job.
#   sudo scripts/fresh_debian.sh [SUITE [MIRROR]]
# It takes this checkout's HEAD, and needs debootstrap and 3 GB under TMPDIR.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

(($(id -u) == 0)) || die "a chroot needs root"
need debootstrap has_program debootstrap
need git has_program git
install_missing

scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT

# inside SYSTEM USER COMMAND: in the user's home, with none of this shell's variables. The mounts
# and the processes end with the command.
inside() {
  # shellcheck disable=SC2016 # the inner shell expands it
  unshare --mount --pid --fork --kill-child sh -ec '
    mount -t proc proc "$1/proc"
    mount --rbind /sys "$1/sys"
    mount --rbind /dev "$1/dev"
    env -i PATH=/usr/sbin:/usr/bin chroot "$1" su --login "$2" --command "$3"' \
    sh "$scratch/$1" "$2" "$3"
}

say "Making a minimal Debian"
debootstrap --variant=minbase --include=sudo "${1:-bookworm}" "$scratch/builder" "${@:2:1}" |
  tail -n 1
cp /etc/hosts "$scratch/builder/etc"
inside builder root "useradd -m user && echo 'user ALL=NOPASSWD: ALL' >/etc/sudoers.d/user"
cp --archive "$scratch/builder" "$scratch/runner"

git -C "$root" archive --prefix=tessera/ HEAD | inside builder user 'tar -x'
inside builder user 'cd tessera && scripts/demo.sh'
tested=0
inside builder user 'cd tessera && scripts/test.sh' || tested=$?

say "Installing the .deb on a system that has nothing else"
apt_get='sudo DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends'
inside builder user "$apt_get install dpkg-dev file >/dev/null && cd tessera/build && cpack"
cp "$scratch"/builder/home/user/tessera/build/tessera_*.deb "$scratch/runner/tmp"
inside runner user "$apt_get update && $apt_get install /tmp/tessera_*.deb >/dev/null"
inside runner user 'tessera info && mpiexec -n 2 --oversubscribe tessera-gpt --steps 3 --sample 0 \
  --data /usr/share/doc/tessera/LICENSE --checkpoint-dir run && tessera verify run/step-00000003.h5'

((tested == 0)) || die "the demo and the package work, but tests failed"
say "The demo, the tests and the package all work"
