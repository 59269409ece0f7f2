# shellcheck shell=bash
# Slurm, with its accounting. Sourced by tests/testbed.

install_slurm() {
    # Slurm's commands search DNS for a controller when they find no configuration at all.
    if ! command -v sbatch >/dev/null; then
        mkdir -p /etc/slurm
        echo '# Empty on purpose: set SLURM_CONF.' >>/etc/slurm/slurm.conf
    fi
    packages slurmctld slurmd slurm-client slurmdbd munge mariadb-server \
        gcc libc6-dev git openmpi-bin libopenmpi-dev environment-modules
    [ ! -e "$DEBIAN_ROOT/.slurm" ] || return 0
    newer_packages slurmctld slurmd slurm-client slurmdbd
    # Debian's links to the `-wlm` programs are absolute, and so would lead to the host's.
    local program name
    mkdir -p "$DEBIAN_ROOT/slurm"
    for name in sacct sacctmgr salloc sbatch scancel scontrol sinfo squeue srun \
        slurmctld slurmd slurmdbd slurmstepd; do
        for program in "$DEBIAN_ROOT"/usr/{bin,sbin}/"$name"{,-wlm}; do
            if [ -f "$program" ] && [ ! -L "$program" ]; then
                relink slurm-wlm "$program"
                ln -sf "$program" "$DEBIAN_ROOT/slurm/$name"
            fi
        done
    done
    touch "$DEBIAN_ROOT/.slurm"
}

up_slurm() {
    local d=$DIR/slurm me host plugins='' stepd=() names each=''
    me=$(id -un) host=$(hostname -s)
    names=("$host")
    if [ "$NODES" = 2 ]; then names=(first second) each=.%n; fi
    mkdir -p "$d"/{state,spool} "$DIR/bin"
    if [ -z "${OLD_SLURM:-}" ]; then
        ln -s "$DEBIAN_ROOT"/slurm/* "$DIR/bin"
        plugins=PluginDir=$DEBIAN_ROOT/usr/lib/x86_64-linux-gnu/slurm-wlm
        stepd=(-d "$DEBIAN_ROOT/slurm/slurmstepd")
        echo CgroupPlugin=disabled >"$d/cgroup.conf"
    else
        ln -s /usr/bin/{sacct,sacctmgr,salloc,sbatch,scancel,scontrol,sinfo,squeue,srun} \
            /usr/sbin/slurm{ctld,d,dbd} "$DIR/bin"
    fi
    mungekey --create --keyfile "$d/munge.key"
    spawn munge munged --foreground --force --key-file "$d/munge.key" --socket "$d/munge.sock" \
        --pid-file "$d/munge.pid" --seed-file "$d/munge.seed"
    wait_for munge munge --no-input --socket "$d/munge.sock"
    cat >"$d/slurm.conf" <<CONF
ClusterName=testbed
$plugins
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$PORT
SlurmdPort=$((PORT + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$me
SlurmdUser=$me
# A requeued job waits until its credential has expired.
AuthInfo=socket=$d/munge.sock,cred_expire=20
StateSaveLocation=$d/state
SlurmdSpoolDir=$d/spool$each
SlurmctldPidFile=$d/slurmctld.pid
SlurmdPidFile=$d/slurmd$each.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=500
SchedulerParameters=batch_sched_delay=0,sched_min_interval=50000
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
MaxArraySize=1001
MaxJobCount=200000
GresTypes=gpu
NodeName=DEFAULT CPUs=$SLOTS RealMemory=$((SLOTS * 1000)) Gres=gpu:a100:2
NodeName=${names[0]} NodeHostname=$host NodeAddr=127.0.0.1
${names[1]:+NodeName=${names[1]} NodeHostname=$host NodeAddr=127.0.0.1 Port=$((PORT + 4))}
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=low Nodes=ALL MaxTime=INFINITE PriorityTier=0 GraceTime=30 PreemptMode=REQUEUE
PartitionName=parked Nodes=ALL MaxTime=INFINITE State=DOWN
CONF
    # Slurm hands out any character device as a GPU, and numbers it as it would a real one.
    echo "Name=gpu Type=a100 File=/dev/null,/dev/zero" >"$d/gres.conf"
    export SLURM_CONF=$d/slurm.conf PATH=$DIR/bin:$PATH
    echo "export SLURM_CONF=$SLURM_CONF PATH=$DIR/bin:\$PATH" >>"$DIR/env"
    [ "$ACCOUNTING" = 0 ] || up_accounting "$d" "$me" "$plugins"
    spawn slurmctld slurmctld -D
    spawn slurmd slurmd -D -N "${names[0]}" "${stepd[@]}"
    if [ "$NODES" = 2 ]; then spawn second-slurmd slurmd -D -N second "${stepd[@]}"; fi
    wait_for Slurm sh -c "sinfo -h -p main -o '%D %T' | grep -qx '$NODES idle'"
}

up_accounting() {
    local d=$1 me=$2 plugins=$3
    mariadb-install-db --no-defaults --datadir="$d/db" --user="$me" --skip-test-db >/dev/null
    spawn mariadb mariadbd --no-defaults --datadir="$d/db" --user="$me" --skip-grant-tables \
        --bind-address=127.0.0.1 --port=$((PORT + 2)) --socket="$d/db.sock" --innodb-flush-log-at-trx-commit=0
    wait_for MariaDB mariadb-admin --no-defaults --socket="$d/db.sock" ping
    (umask 077; cat >"$d/slurmdbd.conf") <<CONF
AuthInfo=socket=$d/munge.sock
$plugins
DbdHost=localhost
DbdAddr=127.0.0.1
DbdPort=$((PORT + 3))
CommunicationParameters=NoInAddrAny
SlurmUser=$me
PidFile=$d/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$((PORT + 2))
StorageUser=$me
CONF
    cat >>"$d/slurm.conf" <<CONF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePort=$((PORT + 3))
AccountingStoragePass=$d/munge.sock
AccountingStorageEnforce=associations,limits,qos
AccountingStoreFlags=job_comment
CONF
    spawn slurmdbd slurmdbd -D
    wait_for slurmdbd sacctmgr -n show cluster
    sacctmgr -i add cluster testbed >/dev/null
    sacctmgr -i add account lab >/dev/null
    sacctmgr -i add user "$me" account=lab >/dev/null || true
}
