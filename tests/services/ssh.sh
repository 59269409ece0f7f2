# shellcheck shell=bash
# An SSH server in front of the schedulers. Sourced by tests/testbed.

install_ssh() { packages openssh-server openssh-client; }

# `ssh -F $TESTBED_SSH_CONFIG login` reaches the same schedulers, after a noisy login.
# A client can send TESTBED_SHIMS, a folder whose programs then come first on PATH there.
up_ssh() {
    local d=$DIR/ssh
    mkdir -p "$d"
    [ "$(id -u)" != 0 ] || mkdir -p /run/sshd
    ssh-keygen -q -t ed25519 -N '' -f "$d/host_key"
    ssh-keygen -q -t ed25519 -N '' -f "$d/user_key"
    echo "Welcome to login01. Maintenance on 12 March." >"$d/banner"
    mkdir "$d/home"
    echo 'echo "42.0 - 42.7 hours left"; echo 4711; printf "quota: 93%%" >&2' >"$d/home/.bashrc"
    echo "PATH=$DIR/bin:\$PATH" >"$d/home/.profile" # before the host's own Slurm
    # shellcheck disable=SC2016
    echo '. ~/.bashrc; export SCRATCH=~/scratch SQUEUE_FORMAT=%i PATH=${TESTBED_SHIMS:+$TESTBED_SHIMS:}$PATH' >>"$d/home/.profile"
    cat >"$d/sshd_config" <<CONF
ListenAddress 127.0.0.1:$((PORT + 9))
HostKey $d/host_key
AuthorizedKeysFile $d/user_key.pub
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
UsePAM yes
PidFile none
Banner $d/banner
Subsystem sftp internal-sftp
AcceptEnv TESTBED_SHIMS
MaxStartups 100
SetEnv HOME=$d/home SLURM_CONF=$DIR/slurm/slurm.conf CONDOR_CONFIG=$DIR/condor/condor_config PATH=$DIR/bin:/usr/bin:/bin
CONF
    echo "[127.0.0.1]:$((PORT + 9)) $(cat "$d/host_key.pub")" >"$d/known_hosts"
    cat >"$d/config" <<CONF
Host login
    HostName 127.0.0.1
    Port $((PORT + 9))
    IdentityFile $d/user_key
    UserKnownHostsFile $d/known_hosts
CONF
    echo "export TESTBED_SSH_CONFIG=$d/config" >>"$DIR/env"
    spawn sshd /usr/sbin/sshd -D -e -f "$d/sshd_config"
    wait_for sshd ssh -F "$d/config" -o BatchMode=yes login true
}
