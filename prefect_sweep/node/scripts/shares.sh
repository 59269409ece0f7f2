# shellcheck shell=bash disable=SC2153,SC2154,SC2034
# Divides what an allocation has on one node among its slots.
#
# The worker's file says what one job needs (`slot_cores`, `slot_memory`, `slot_gpus`), and what was
# asked for (`node_cores`, `node_memory`, `node_gpus`). A submit script may define:
#
#   find_node         Corrects those three to what this node has really given.
#   tell_share        Sets the scheduler's own variables to one job's share.
#   count_nodes       Sets `nodes`, where an allocation can have several.
#   launch_on_node    Becomes a program that runs the script $2 on node number $1.

GPU_VARIABLES=(
    CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
    NVIDIA_VISIBLE_DEVICES _CONDOR_AssignedGPUs
)

# Sets `numbers` to those in a list such as `0-3,8`.
expand_list() {
    local span number
    numbers=()
    for span in ${1//,/ }; do
        for ((number = ${span%-*}; number <= ${span#*-}; number++)); do numbers+=("$number"); done
    done
}

# Sets `allowed_cores` to the CPUs that we may run on, with the threads of each core side by side.
list_cores() {
    local core sibling siblings numbers free=()
    allowed_cores=()
    read_fact /proc/self/status Cpus_allowed_list
    expand_list "$value"
    for core in "${numbers[@]}"; do free[core]=yes; done
    for core in "${!free[@]}"; do
        siblings=$core
        read -r siblings <"/sys/devices/system/cpu/cpu$core/topology/thread_siblings_list"
        expand_list "$core,$siblings"
        for sibling in "${numbers[@]}"; do
            if [ -n "${free[sibling]}" ]; then allowed_cores+=("$sibling") free[sibling]=''; fi
        done
    done
} 2>/dev/null

# Sets `gpu_lists`, by the index in GPU_VARIABLES, to each list of this node's GPUs.
list_gpus() {
    local at devices numbers
    gpu_lists=()
    for at in "${!GPU_VARIABLES[@]}"; do
        inherited "${GPU_VARIABLES[at]}"
        case $value in '' | all | none | void | NoDevFiles) continue ;; esac
        IFS=', ' read -r -a devices <<<"$value"
        if ((${#gpu_lists[@]} == 0)); then node_gpus=${#devices[@]}; fi
        gpu_lists[at]=${devices[*]}
    done
    if ((${#gpu_lists[@]} == 0)); then
        expand_list "0-$((node_gpus - 1))"
        gpu_lists[0]=${numbers[*]}
    fi
}

# Lowers `node_slots` to the number of jobs that need $2 each of $1.
fit_into() {
    if (($1 > 0 && $2 > 0 && $1 / $2 < node_slots)); then node_slots=$(($1 / $2)); fi
}

# Sets `node_slots`, and what `take_share` needs.
divide_node() {
    if declare -F find_node >/dev/null; then find_node; fi
    list_cores
    if ((slot_gpus)); then list_gpus; fi
    node_slots=$node_cores
    fit_into "$node_cores" "$slot_cores"
    fit_into "$node_memory" "$slot_memory"
    fit_into "$node_gpus" "$slot_gpus"
    ((node_slots > 0)) || node_slots=1
    if [ "$slots" != auto ]; then
        local part=$((slots / nodes + (node < slots % nodes)))
        ((node_slots < part)) || node_slots=$part
    fi
}

# Confines this shell, and so its jobs, to the cores of slot $1.
pin_slot() {
    local width=$slot_cores IFS=,
    # A site that confines nothing may have given the node's other cores to workers like this one.
    # If all took the first cores, they would crowd there. So each spreads over all of them.
    if ((${#allowed_cores[@]} > node_cores)); then
        width=$((width * (${#allowed_cores[@]} / node_cores)))
    fi
    ((width * node_slots <= ${#allowed_cores[@]})) || return 0
    taskset -pc "${allowed_cores[*]:$1*width:width}" "$BASHPID"
} >/dev/null 2>&1

show_gpus() {
    local at first devices numbers
    for at in "${!gpu_lists[@]}"; do
        read -r -a devices <<<"${gpu_lists[at]}"
        first=$(($1 * slot_gpus))
        # On AMD's GPUs, these count among the devices that ROCR_VISIBLE_DEVICES has left.
        if [[ -e /dev/kfd && -n ${gpu_lists[1]} && ${GPU_VARIABLES[at]} == [CHG]* ]]; then
            expand_list "0-$((slot_gpus - 1))"
            devices=("${numbers[@]}") first=0
        fi
        printf -v value %s, "${devices[@]:first:slot_gpus}"
        replace_variable "${GPU_VARIABLES[at]}=${value%,}"
    done
}

# Like `hand_on`, but keeps the environment, which each job pays for, from growing.
replace_variable() {
    withhold "${1%%=*}"
    hand_on "$1"
}

# Gives this shell the cores, the GPUs and the variables of slot $1.
take_share() {
    pin_slot "$1"
    if ((slot_gpus)); then show_gpus "$1"; fi
}

# Sets the variables that are the same for all slots of a node.
tell_slots() {
    local name
    # Open MPI 4 and 5 would put the first rank of every job on the allocation's first core.
    for name in OMPI_MCA_hwloc_base_binding_policy PRTE_MCA_hwloc_default_binding_policy; do
        inherited "$name"
        if [ -z "$value" ]; then hand_on "$name=none"; fi
    done
    if declare -F tell_share >/dev/null; then tell_share; fi
}
