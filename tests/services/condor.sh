# shellcheck shell=bash
# HTCondor. Sourced by tests/testbed.

# Debian 12 has no HTCondor and conda-forge's has no daemons, so it comes from debian.sh.
install_condor() {
    getent passwd testbed >/dev/null || useradd --no-create-home testbed
    [ ! -e "$DEBIAN_ROOT/.condor" ] || return 0
    packages curl
    (unset CONDOR_CONFIG && newer_packages condor) # its set-up must not read a testbed's
    relink condor "$DEBIAN_ROOT"/usr/{bin,sbin,libexec/condor}/{condor_*,curl_plugin}
    touch "$DEBIAN_ROOT/.condor"
}

up_condor() {
    local d=$DIR/condor as_user="" program
    mkdir -p "$d"/{log,spool,execute,lock} "$DIR/bin"
    # HTCondor refuses jobs from root, so root appears to it as the user `testbed`.
    [ "$(id -u)" != 0 ] || as_user="unshare --user --map-user=testbed --map-group=testbed"
    cat >"$d/condor_config" <<CONF
RELEASE_DIR = $DEBIAN_ROOT/usr
LIBEXEC = \$(RELEASE_DIR)/libexec/condor
LOCAL_DIR = $d
LOG = $d/log
SPOOL = $d/spool
EXECUTE = $d/execute
LOCK = $d/lock
RUN = $d/lock
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD, STARTD
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:$((PORT + 4))
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
USE_SHARED_PORT = false
ENABLE_IPV6 = false
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
BASE_CGROUP =
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
NUM_CPUS = $SLOTS
MEMORY = $((SLOTS * 1000))
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
SCHEDD_INTERVAL = 5
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 5
POLLING_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 2
STARTER_UPDATE_INTERVAL = 2
STARTER_INITIAL_UPDATE_INTERVAL = 2
MASTER_UPDATE_INTERVAL = 5
FILETRANSFER_PLUGINS = \$(LIBEXEC)/curl_plugin
SINGULARITY = $APPTAINER_ROOT/bin/apptainer
SINGULARITY_TARGET_DIR = /srv
use POLICY : Hold_If_Memory_Exceeded
CONF
    for program in "$DEBIAN_ROOT"/usr/{bin,sbin}/condor_*; do
        printf '#!/bin/sh\nexec %s %s "$@"\n' "$as_user" "$program" >"$DIR/bin/${program##*/}"
    done
    chmod +x "$DIR"/bin/condor_*
    export CONDOR_CONFIG=$d/condor_config PATH=$DIR/bin:$PATH
    echo "export CONDOR_CONFIG=$CONDOR_CONFIG PATH=$DIR/bin:\$PATH" >>"$DIR/env"
    spawn condor condor_master -f
    wait_for HTCondor sh -c 'condor_q && condor_status -af Name | grep -q .'
}
