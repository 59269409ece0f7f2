# shellcheck shell=bash disable=SC2154,SC2034
# Signals a job's processes: the warning before its time limit, and the end.

# Sends TERM, and KILL after five seconds. Takes process ids, or those of groups with a minus.
end_processes() {
    local tenths
    kill -TERM -- "$@" || return 0
    for ((tenths = 0; tenths < 50; tenths++)); do
        kill -0 -- "$@" || return 0
        sleep 0.1
    done
    kill -KILL -- "$@"
}

# Ends what has left its job's process group, where no scheduler does. All that this shell has
# started has `stray_mark` in its environment.
end_strays() {
    local last path pid text fields born outer candidates=() strays=()
    [ -n "$stray_mark" ] && read -r _ _ _ _ last </proc/loadavg || return 0
    # After a short time, the few process ids that were given out meanwhile are enough.
    if ((SECONDS < 2 && $$ <= last && last - $$ < 200)); then
        for ((pid = $$ + 1; pid <= last; pid++)); do candidates+=("/proc/$pid"); done
    else
        candidates=(/proc/[0-9]*)
    fi
    read_stat "/proc/$$"
    born=${fields[19]}
    inherited SLURM_JOB_ID
    outer=${value:-none}
    for path in "${candidates[@]}"; do
        [[ -O $path && $path != "/proc/$$" ]] || continue
        read_stat "$path" || continue
        ((fields[19] >= born)) || continue
        text=''
        read -r -N 1000000 text <"$path/environ" # which drops the NULs between them
        [[ $text. == *"$stray_mark"[!0-9]* ]] || continue
        # What the job has submitted to Slurm inherits the mark too, and may run on this machine.
        if [[ $text == *SLURM_JOB_ID=* && $text != *"SLURM_JOB_ID=$outer"* ]]; then continue; fi
        strays+=("${path#/proc/}")
    done
    if ((${#strays[@]})); then end_processes "${strays[@]}"; fi
} 2>/dev/null

# Sets `fields` to those of the file `stat` in the directory $1, from the third on: see proc(5).
read_stat() {
    local line
    read -r line <"$1/stat" || return
    # shellcheck disable=SC2206
    fields=(${line##*) })
}

# The warning kills a process that has no handler for it, so sent to all it would take the wrapper
# script, the `tee` or the pool from under the program that is to save its state. Linux tells what
# each process does with a signal, and we go by that:
#
#   program   has a handler                       Gets it.
#   shell     is bash with a trap for it          Gets it.
#   tidy      is bash with an EXIT trap, for      Is spared if the job has a program with a
#             which it catches every signal       handler, or one beneath it gets the warning.
#   deaf      ignores it                          Is spared.
#   plain     would die                           Is spared.
#
# A shell runs its trap only when its foreground program has ended. So if none beneath it handles
# the warning, what it has in the foreground gets it as well. If nobody handles it, all get it.
#
# Sets `warned` to the processes that got it. Sets `in_doubt` if a status of 0 would prove nothing:
# when a program was killed, or when a script that knows of no warning stands above one that does.
warn() {
    local signal=${warning:-USR1} pid has_program=''
    local -a kinds=() parents=() groups=() children=() backgrounded=()
    warned=()
    survey_processes
    for pid in "${!groups[@]}"; do
        if [[ ${groups[pid]} == "$shell" && ${groups[${parents[pid]}]} != "$shell" ]]; then
            choose_warned "$pid"
        fi
    done
    if ((${#warned[@]} == 0)); then warned=("-$shell"); fi
    send_warning
} 2>/dev/null

# Succeeds if the process $1 is the program with which the scheduler starts a job's tasks.
is_launcher() { [[ -n $launcher && $(<"/proc/$1/comm") == "$launcher" ]]; }

# Signals those in `warned`. If a launcher would not pass the signal on, the scheduler does that.
send_warning() {
    local pid others=()
    for pid in "${warned[@]}"; do is_launcher "$pid" || others+=("$pid"); done
    if [[ ${#others[@]} == "${#warned[@]}" || $launcher_spoils != *"$signal"* ]]; then
        kill -"$signal" -- "${warned[@]}"
        return
    fi
    # These come first, so that a shell has its trap pending by the time that the tasks end.
    kill -"$signal" -- "${others[@]}"
    if ! signal_tasks "$signal" </dev/null >>"$attempt/$STEPS" 2>&1; then
        echo "The warning could not be sent to the tasks of $launcher." >>"$attempt/$STEPS"
    fi
}

# Fills the arrays of `warn`, by process id, from /proc.
survey_processes() {
    local path pid bit fields
    local interrupt=$((1 << ($(kill -l INT) - 1))) unusual=$((1 << ($(kill -l VTALRM) - 1)))
    bit=$((1 << ($(kill -l "$signal") - 1)))
    for path in /proc/[0-9]*; do
        read_stat "$path" || continue
        pid=${path#/proc/}
        local blocked=${fields[29]} ignored=${fields[30]} caught=${fields[31]}
        parents[pid]=${fields[1]} groups[pid]=${fields[2]}
        children[fields[1]]+=" $pid"
        # A shell makes what it starts with `&` ignore SIGINT.
        backgrounded[pid]=$((ignored & interrupt))
        if ((ignored & bit)); then
            kinds[pid]=deaf
        elif [[ $path/exe -ef $BASH || $path/exe -ef /proc/$shell/exe || $path/exe -ef /bin/sh ]]; then
            kinds[pid]=plain
            if ((caught & bit)); then kinds[pid]=shell; fi
            if ((caught & unusual)); then kinds[pid]=tidy; fi
        elif (((caught | blocked) & bit)); then
            kinds[pid]=program
            if [ "${groups[pid]}" = "$shell" ]; then has_program=yes; fi
        else
            kinds[pid]=plain
        fi
    done
}

# Succeeds if the process $1, or one beneath it, gets the warning.
choose_warned() {
    local pid=$1 kind=${kinds[$1]} child beneath=''
    for child in ${children[pid]}; do
        # A launcher such as mpirun passes the signal on to the groups that it has made.
        if [[ $kind == program && ${groups[child]} != "${groups[pid]}" ]]; then continue; fi
        if choose_warned "$child"; then beneath=yes; fi
    done
    if [ "$kind" = program ]; then
        warned+=("$pid")
    elif [ -z "$beneath" ]; then
        [[ $kind == shell || ($kind == tidy && -z $has_program) ]] || return 1
        warned+=("$pid")
        choose_foreground "$pid"
    elif [ "$pid" = "$shell" ]; then
        : # the stage that it waits for has its traps
    elif [ "$kind" = shell ]; then
        warned+=("$pid")
    elif [ "${parents[pid]}" != "$shell" ]; then # that one only times the command
        in_doubt=yes
    fi
    return 0
}

choose_foreground() {
    local child
    for child in ${children[$1]}; do
        if [[ ${backgrounded[child]} == "${backgrounded[$1]}" && ${kinds[child]} != deaf ]]; then
            warned+=("$child")
            in_doubt=yes
            choose_foreground "$child"
        fi
    done
}
