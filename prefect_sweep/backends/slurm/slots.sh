# shellcheck shell=bash disable=SC2154,SC2034
# What a worker with slots needs to know of Slurm. node/scripts/shares.sh calls these.
count_nodes() {
    inherited SLURM_JOB_NUM_NODES
    nodes=${value:-1}
}

# A step that overlaps takes nothing from those that the jobs start.
launch_on_node() {
    local name
    for name in SLURM_{,N}TASKS_PER_NODE S{LURM,RUN}_CPUS_PER_TASK SLURM_TRES_PER_TASK; do
        withhold "$name"
    done
    become srun --overlap --whole --nodes=1 --ntasks=1 --relative="$1" --cpu-bind=none --mpi=none \
        --export=ALL --job-name=slots "$2"
}

find_node() {
    inherited SLURM_CPUS_ON_NODE
    node_cores=${value:-$node_cores}
    inherited SLURM_MEM_PER_CPU
    if [ -n "$value" ]; then node_memory=$((value * node_cores)); fi
    inherited SLURM_MEM_PER_NODE
    node_memory=${value:-$node_memory}
    if ((node_memory == 0)) && [[ $(</proc/meminfo) =~ MemAvailable:\ *([0-9]+) ]]; then
        node_memory=$((BASH_REMATCH[1] / 1024))
    fi
}

# srun takes its defaults from these, and MPI launchers read them too.
tell_share() {
    local at name hosts=$own.$node.hosts cpus=$((slot_cores / slot_tasks)) memory=$slot_memory
    inherited SLURM_MEM_PER_NODE
    if ((memory == 0)) && [ -n "$value" ]; then memory=$((node_memory / node_slots)); fi
    for at in "${!environment[@]}"; do
        case ${environment[at]%%=*} in
            SLURM_NTASKS_PER_NODE | SLURM_TRES_PER_TASK | SLURM_GPUS | SLURM_GPUS_PER_NODE | \
                SLURM_CPU_BIND* | SLURM_STEP* | SLURM_DISTRIBUTION) unset 'environment[at]' ;;
            SLURM_MEM_PER_*) ((memory == 0)) || unset 'environment[at]' ;;
        esac
    done
    for name in SLURM_{NTASKS,NPROCS,TASKS_PER_NODE}="$slot_tasks" S{LURM,RUN}_CPUS_PER_TASK="$cpus" \
        SLURM_{CPUS_ON_NODE,JOB_CPUS_PER_NODE}="$slot_cores" SLURM_{NNODES,JOB_NUM_NODES,EXACT}=1; do
        replace_variable "$name"
    done
    if ((memory)); then hand_on "SLURM_MEM_PER_NODE=$memory"; fi
    if ((slot_gpus)); then
        hand_on "SLURM_GRES=gpu:$slot_gpus"
        replace_variable "SLURM_GPUS_ON_NODE=$slot_gpus"
    else
        # Each step would take all the allocation's. But GPUs from `options` are there to be used.
        inherited SLURM_GPUS_ON_NODE
        if [[ -z $value || $node_gpus != 0 ]]; then hand_on SLURM_GRES=none; fi
    fi
    ((nodes > 1)) || return 0
    # No variable stands for --nodelist, but a file of hosts keeps the tasks on this node too.
    inherited SLURMD_NODENAME
    for ((at = 0; at < slot_cores; at++)); do echo "$value"; done >"$hosts"
    hand_on "SLURM_HOSTFILE=$hosts" SLURM_{,JOB_}NODELIST="$value"
}

# Signals only the steps of this slot's job, which are known by the process ids of their srun.
signal_tasks() {
    local line pid steps=()
    inherited SLURM_JOB_ID
    while read -r line; do
        for pid in "${warned[@]}"; do
            if [[ "$line " =~ ^StepId=([^ ]+).*\ SrunHost:Pid=([^ :]+):$pid\  &&
                ${BASH_REMATCH[2]%%.*} == "${host%%.*}" ]]; then
                steps+=("${BASH_REMATCH[1]}")
            fi
        done
    done < <(run_as_job scontrol --oneliner show step "$value")
    ((${#steps[@]})) && run_as_job scancel --signal="$1" "${steps[@]}"
}
