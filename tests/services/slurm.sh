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
}

up_slurm() {
    local d=$DIR/slurm me host
    me=$(id -un) host=$(hostname -s)
    mkdir -p "$d"/{state,spool}
    mungekey --create --keyfile "$d/munge.key"
    spawn munge munged --foreground --force --key-file "$d/munge.key" --socket "$d/munge.sock" \
        --pid-file "$d/munge.pid" --seed-file "$d/munge.seed"
    wait_for munge munge --no-input --socket "$d/munge.sock"
    cat >"$d/slurm.conf" <<CONF
ClusterName=testbed
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$PORT
SlurmdPort=$((PORT + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$me
SlurmdUser=$me
# A requeued job waits until its credential has expired.
AuthInfo=socket=$d/munge.sock,cred_expire=20
StateSaveLocation=$d/state
SlurmdSpoolDir=$d/spool
SlurmctldPidFile=$d/slurmctld.pid
SlurmdPidFile=$d/slurmd.pid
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
NodeName=$host NodeAddr=127.0.0.1 CPUs=$SLOTS RealMemory=$((SLOTS * 1000)) Gres=gpu:a100:2
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
PartitionName=parked Nodes=ALL MaxTime=INFINITE State=DOWN
CONF
    # Slurm hands out any character device as a GPU, and numbers it as it would a real one.
    echo "Name=gpu Type=a100 File=/dev/null,/dev/zero" >"$d/gres.conf"
    export SLURM_CONF=$d/slurm.conf
    echo "export SLURM_CONF=$SLURM_CONF" >>"$DIR/env"
    [ "$ACCOUNTING" = 0 ] || up_accounting "$d" "$me"
    spawn slurmctld slurmctld -D
    spawn slurmd slurmd -D
    wait_for Slurm sh -c 'sinfo -h -p main -o %T | grep -qx idle'
}

up_accounting() {
    local d=$1 me=$2
    mariadb-install-db --no-defaults --datadir="$d/db" --user="$me" --skip-test-db >/dev/null
    spawn mariadb mariadbd --no-defaults --datadir="$d/db" --user="$me" --skip-grant-tables \
        --bind-address=127.0.0.1 --port=$((PORT + 2)) --socket="$d/db.sock" --innodb-flush-log-at-trx-commit=0
    wait_for MariaDB mariadb-admin --no-defaults --socket="$d/db.sock" ping
    (umask 077; cat >"$d/slurmdbd.conf") <<CONF
AuthInfo=socket=$d/munge.sock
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
