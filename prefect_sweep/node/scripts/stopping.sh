# shellcheck shell=bash disable=SC2154,SC2034
# Ends a job that its scheduler stops, and leaves it all the time that the site gives.
#
# A scheduler sends TERM, and KILL after a time that the site has chosen. A submit script says so
# with `kill_follows`. The wrapper then kills nothing, and stays until the job's processes have gone,
# since the scheduler would kill them as soon as the wrapper ends.
#
# Each process must get TERM exactly once, as many programs take a second for "give up saving".
# But who gets the scheduler's differs even between sites:
#
#   HTCondor, and Slurm with cgroups     The wrapper alone, which must pass it on.
#   Ray, and Slurm with linuxproc        Every process.
#
# To tell which it was, the wrapper keeps a witness: an idle process in a group of its own, which
# dies if all get the signal. Our own time limit and USR2 set `hurried`, which ends the waiting.

start_witness() {
    set -m
    while kill -0 "$supervisor"; do sleep 10; done </dev/null >/dev/null 2>&1 3<&- &
    witness=$!
    set +m
}

end_witness() {
    if kill -KILL -- "-$witness"; then wait "$witness"; fi
} 2>/dev/null

is_gone() { ! kill -0 "$1"; }

is_stopped() { [ -n "$stopped" ]; }

# Succeeds if the command does so within a second. A scheduler signals one process after another.
soon() {
    local tenths
    for ((tenths = 0; tenths < 10; tenths++)); do
        "$@" && return
        sleep 0.1
    done
    return 1
}

# Sets `job_groups`, by process id, to the group of each of the job's processes. Fails if none is
# left. Besides the shell's own group there are those that programs such as `timeout` make.
find_job_processes() {
    local path fields session text
    job_groups=()
    if ! read_stat "/proc/$supervisor"; then
        kill -0 -- "-$shell" && job_groups[shell]=$shell
        return
    fi
    session=${fields[3]}
    for path in /proc/[0-9]*; do
        read_stat "$path" || continue
        [[ ${fields[0]} != Z && ${fields[3]} == "$session" ]] || continue
        if [ "${fields[2]}" != "$shell" ]; then
            text=''
            read -r -N 1000000 text <"$path/environ" # which drops the NULs between them
            [[ $text == *"SWEEP_CHECKPOINT_DIR=$job/$CHECKPOINT"* ]] || continue
        fi
        job_groups[${path#/proc/}]=${fields[2]}
    done
    ((${#job_groups[@]}))
}

has_no_processes() { ! find_job_processes; }

# Sends TERM to the job, but not to the scheduler's launcher, whose tasks have had it already.
pass_on_term() {
    local pid groups=() others=()
    find_job_processes
    for pid in "${!job_groups[@]}"; do
        groups[job_groups[pid]]=-${job_groups[pid]}
        is_launcher "$pid" || others+=("$pid")
    done
    if ((${#others[@]} < ${#job_groups[@]})); then
        kill -"${stop_signal:-TERM}" -- "${others[@]}"
    else
        kill -"${stop_signal:-TERM}" -- "${groups[@]}" # which cannot miss a process that is just starting
    fi
}

# Sees that the job has got the scheduler's TERM, and waits until its processes have gone.
await_termination() {
    local job_groups=()
    soon is_gone "$witness" || pass_on_term
    # The scheduler's KILL may come before the job has ended, and would take its scratch with it.
    if [ -n "$lasting" ] && ! soon has_no_processes; then bring_back; fi
    while [ -z "$hurried" ] && find_job_processes; do sleep 0.2; done
}
