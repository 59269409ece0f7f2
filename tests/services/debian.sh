# shellcheck shell=bash
# Newer schedulers than the host's Debian 12 has. Sourced by tests/testbed.
#
# A newer Debian is unpacked into the folder DEBIAN_ROOT, and its programs are pointed at that
# folder's libraries. So they run on the host, outside any chroot, and so do their jobs.

DEBIAN_SUITE=${DEBIAN_SUITE:-trixie}
DEBIAN_ROOT=/opt/testbed-$DEBIAN_SUITE

unpack_debian() {
    local mirror
    [ ! -e "$DEBIAN_ROOT/.unpacked" ] || return 0
    packages debootstrap debian-archive-keyring patchelf
    apt-get update -qq
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    # It cannot go on from an attempt that broke off.
    rm -rf --one-file-system "$DEBIAN_ROOT"
    debootstrap --force-check-gpg --variant=minbase "$DEBIAN_SUITE" "$DEBIAN_ROOT" "$mirror" |
        sed -n '/^[EW]: /p' >&2
    printf '#!/bin/sh\nexit 101\n' >"$DEBIAN_ROOT/usr/sbin/policy-rc.d" # starts no daemon
    chmod +x "$DEBIAN_ROOT/usr/sbin/policy-rc.d"
    touch "$DEBIAN_ROOT/.unpacked"
}

# Installs packages in that folder, and shows apt's output only if it fails.
newer_packages() {
    unpack_debian
    # Some packages need /proc. This mount is private, and goes with the command.
    unshare --pid --fork --mount-proc="$DEBIAN_ROOT/proc" chroot "$DEBIAN_ROOT" \
        apt-get install -y -qq --no-install-recommends "$@" >"$DEBIAN_ROOT/apt.log" 2>&1 ||
        { cat "$DEBIAN_ROOT/apt.log" >&2; return 1; }
}

# Points programs at the folder's libraries, and at those of their own in its `lib/.../$1`.
relink() {
    local libs=$DEBIAN_ROOT/usr/lib/x86_64-linux-gnu own=$1 program
    shift
    for program in "$@"; do
        if [ ! -L "$program" ] && patchelf --print-interpreter "$program" >/dev/null 2>&1; then
            patchelf --set-interpreter "$libs/ld-linux-x86-64.so.2" --force-rpath \
                --set-rpath "$libs:$libs/$own:$DEBIAN_ROOT/usr/lib:$DEBIAN_ROOT/usr/lib/$own" "$program"
        fi
    done
}
