# shellcheck shell=bash
# Programs that need no daemon. Sourced by tests/testbed.

install_chromium() { packages chromium; }

install_shellcheck() { packages shellcheck; }

install_peers() { packages parallel hyperfine iproute2; }

# Debian 12 has no Apptainer. It needs no daemon, so `up` only puts it on PATH.
install_apptainer() {
    [ -x "$APPTAINER_ROOT/bin/apptainer" ] ||
        micromamba create --quiet --yes --prefix "$APPTAINER_ROOT" --channel conda-forge apptainer
}

# Bash 4.4, as on RHEL 8, for the tests of the node's scripts.
install_old_bash() {
    [ -x /opt/testbed-bash/bin/bash ] ||
        micromamba create --quiet --yes --prefix /opt/testbed-bash --channel conda-forge bash=4.4
}
