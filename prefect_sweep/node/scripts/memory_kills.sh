# shellcheck shell=bash disable=SC2153,SC2154,SC2034
# Tells a slot whether the kernel may have killed a process of its job for lack of memory.
#
# All slots of a node share one cgroup. When that is full, the kernel kills a single process, and
# the allocation goes on. The job that lost it may fail in any way, or even exit with 0. The cgroup
# counts such kills but does not say whose they were, so each job that ran during one is a suspect,
# unless another job answers for it by having ended with SIGKILL.

# Sets `memory_events` to the file that counts the kills, if this allocation has a cgroup of its own.
find_memory_kills() {
    local controllers path file
    memory_events=''
    [ -r /proc/self/cgroup ] || return 0
    while IFS=: read -r _ controllers path; do
        [[ $path == */step_* || $path == *condor*slot* ]] || continue
        case ,$controllers, in
            ,,) file=/sys/fs/cgroup$path/memory.events ;;
            *,memory,*) file=/sys/fs/cgroup/memory$path/memory.oom_control ;; # version 1
            *) continue ;;
        esac
        if [ -r "$file" ]; then memory_events=$file; fi
    done </proc/self/cgroup
}

count_memory_kills() {
    local text=''
    [ -n "$memory_events" ] || return 0
    read -r -d '' text <"$memory_events"
    if [[ $text =~ oom_kill\ ([0-9]+) ]]; then memory_kills=${BASH_REMATCH[1]}; fi
}

# Succeeds if jobs have answered for all the kills after number $1.
are_answered_for() {
    local kill
    for ((kill = $1 + 1; kill <= memory_kills; kill++)); do
        [ -e "$own.0.$CLAIM/kill-$node.$kill" ] || return 1
    done
}

# Succeeds if the job that has just ended with `status` is a suspect.
may_have_lost_a_process() {
    local before=$memory_kills kill
    count_memory_kills
    ((memory_kills > before)) || return 1
    if [ "$status" != 137 ]; then
        ! soon are_answered_for "$before"
        return
    fi
    for ((kill = memory_kills; kill > before; kill--)); do
        if mkdir "$own.0.$CLAIM/kill-$node.$kill" 2>/dev/null; then break; fi
    done
    return 0
}
