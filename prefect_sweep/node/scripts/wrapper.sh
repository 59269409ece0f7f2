# shellcheck shell=bash disable=SC1090,SC2153,SC2154,SC2034,SC2016
# Runs one attempt of one job: claims it, watches over the user's shell and leaves the exit record.
#
# No text of the user's ever runs in this shell. Theirs is a child that reports through a file of
# notes, and the record is put together here, from the notes that we know and what we saw.

# The one test for success on a node. $1 is an exit record.
has_succeeded() { [[ -f $1 && $(<"$1") == *$'stage=done\nstatus=0' ]]; }

# Sets `value` from the first `name: value` line in the file $1 that has the name $2.
read_fact() {
    local text=''
    # At once, since the kernel writes such a file anew for each line that `read` takes.
    if [ -r "$1" ]; then read -r -d '' -n 3000 text <"$1"; fi
    value=''
    if [[ $text =~ $2..([^$'\n']*) ]]; then value=${BASH_REMATCH[1]# }; fi
}

# Sets up what is the same for all the attempts that this shell runs. $1 is its claim.
begin_supervising() {
    supervisor=${BASHPID:-$$} stopped='' dismissed='' shell=''
    # Many sites export the login node's HOSTNAME.
    host=$HOSTNAME
    if [ -r /proc/sys/kernel/hostname ]; then read -r host </proc/sys/kernel/hostname; fi
    kernel=''
    if [ -r /proc/sys/kernel/osrelease ]; then read -r kernel </proc/sys/kernel/osrelease; fi
    read_fact /proc/cpuinfo "model name"
    cpu=$value
    read_fact /proc/self/status Cpus_allowed_list
    own_cores=$value
    case ${BASH_VERSINFO[5]} in # the number of that system call
        x86_64*-linux*) getrusage=98 ;;
        aarch64*-linux*) getrusage=165 ;;
        powerpc64*-linux*) getrusage=77 ;;
    esac
    find_program bash
    bash=${value:-$BASH}
    if [ -n "$exports" ]; then hand_on_file "$exports"; fi
    inherited BASH_ENV
    inherited_startup_file=$value

    # One file serves job after job, and is read on from where the last one ended.
    notes=$1/$NOTES
    : >>"$notes" && exec 3<"$notes" || exit 1

    if [ -n "$kill_follows" ]; then start_witness; fi
    trap 'stopped=${stopped:-outside} dismissed=yes' TERM INT HUP
    trap 'stopped=${stopped:-outside} dismissed=yes hurried=yes' USR2
    trap 'stopped=${stopped:-limit} hurried=yes' ALRM
    trap 'stopped=${stopped:-cap}' VTALRM
    trap 'if [[ -n $shell && -z $stopped ]]; then warn; fi' USR1
}

# Sends the signal $2 to the wrapper after $1 seconds. It sleeps in short spells, so as not to
# outlive a killed wrapper and signal another process that has got its id.
signal_after() {
    local left=$1
    while ((left > 0)); do
        sleep $((left > 30 ? 30 : left))
        left=$((left - 30))
        kill -0 "$supervisor" || exit
    done
    kill -"$2" "$supervisor"
}

keep_time() {
    if [ -n "$warning" ]; then signal_after "$warn_after" USR1; fi
    if [ -n "$limit" ]; then signal_after $((limit - warn_after)) ALRM; fi
}

# Stops a command that takes longer than a search's `cap`. The time of the other stages is free.
keep_cap() {
    until [ -e "$attempt/$COMMANDING" ]; do
        sleep 0.1
        kill -0 "$supervisor" || exit
    done
    sleep "$cap"
    # Its parent may have been killed meanwhile, and another process have got that id.
    read_fact /proc/self/status PPid
    if [[ ! -s $attempt/$COMMANDING && ${value:-$supervisor} == "$supervisor" ]]; then
        kill -VTALRM "$supervisor"
    fi
}

# Mounts the path $1 in the container. Apptainer reads this option as CSV, so any can be quoted.
show_in_container() {
    local path=${1//\"/\"\"}
    if [ -e "$1" ]; then program+=(--mount "type=bind,\"source=$path\",\"destination=$path\""); fi
}

# Becomes the user's shell.
launch() {
    local program=("$bash") at
    cd "$attempt/$WORK" || exit
    if ((${#container[@]})); then
        program=("$(command -v apptainer || command -v singularity || echo apptainer)" exec)
        show_in_container "$root"
        if [ -n "$lasting" ]; then show_in_container "$attempt"; fi
        if [[ $scripts != "$root"/* ]]; then show_in_container "$scripts"; fi
        for ((at = 1; at < ${#links[@]}; at += 2)); do show_in_container "${links[at]}"; done
        if [[ $destination == /* ]]; then show_in_container "${destination%/*/*/*}"; fi
        program+=("${container[@]}" bash)
    elif ((${#inputs[@]})); then
        gather || exit
    fi
    # What setup does to its output must hold for the command's, so they start as the same.
    if [ -n "$redirects_in_setup" ]; then exec >>"$attempt/$STDOUT" 2>>"$attempt/$STDERR"; fi
    hand_on "${own_variables[@]}" "${early_variables[@]}"
    fixed+=("${fixed_variables[@]}")
    become "${program[@]}" "$attempt/$SCRIPT"
}

# Sets the variables that the notes name. Lines without our mark are not ours.
read_notes() {
    local line work=$attempt/$WORK
    while IFS= read -r line <&3; do
        case $line in
            "$MARK stage="*) stage=${line#*=} ;;
            "$MARK finished="*) finished=${line#*=} ;;
            # `times` gives the shell's own on one line, and its children's on the next.
            "$MARK spent="*) read -r line <&3 && facts+="spent=$line"$'\n' ;;
            "$MARK date="*) dates+="${line#*=} " ;;
            "$MARK unchecked="*) unchecked=${unchecked:-${line#* }} ;;
            # Jobs are compared by these, so they must not name the attempt's own directory.
            "$MARK path="* | "$MARK record."*)
                line=${line//"$work"/.}
                line=${line//"$attempt"/..}
                facts+=${line#* }$'\n'
                ;;
            "$MARK "*) facts+=${line#* }$'\n' ;;
        esac
    done
}

# Settles `stage` and `status`, once the user's shell has ended by itself with that status.
conclude() {
    [ -n "$finished" ] || return 0
    if [ "$finished" != 0 ]; then
        status=$finished
        return 0
    fi
    case $status in
        # `trap 'kill 0' EXIT` ends the shell itself too, after all has gone well.
        0 | 129 | 130 | 137 | 143) status=0 ;;
        *)
            stage='command'
            return 0
            ;;
    esac
    if [ -n "$in_doubt" ]; then
        stage='command' status=1
    elif [ -n "$checks_in_shell" ] || await_outputs; then
        stage='done'
    else
        stage=outputs status=1 facts+="missing=$missing"$'\n'
    fi
}

# The `tee` of `exec > >(tee log)` still has its last lines to write when the shell has ended.
await_filters() {
    local tenths
    [[ ${setup[*]}$command == *'>('* ]] || return 0
    for ((tenths = 0; tenths < 50; tenths++)); do
        [ -z "$stopped" ] && kill -0 -- "-$shell" || return 0
        sleep 0.1
    done
}

# Sets `status` to that of the user's shell.
take_status() {
    wait "$shell"
    status=$?
    # Bash loses it if a signal comes just as the shell ends, as when a scheduler signals both.
    if ((status < 0)); then status=143; fi
}

# Starts the user's shell, waits until it ends or must be stopped, and ends what it leaves running.
watch() {
    local watchdog watchdogs=() launched=$SECONDS
    # With job control on, each of these gets a process group that can be signalled as a whole.
    set -m
    (launch) </dev/null >>"$attempt/$STEPS" 2>&1 3<&- &
    shell=$!
    if [ -n "$limit$warning" ]; then
        keep_time </dev/null &
        watchdogs+=($!)
    fi
    if [ -n "$cap" ]; then
        keep_cap </dev/null &
        watchdogs+=($!)
    fi
    set +m

    # A trapped signal ends `wait` early. Only a stop ends the waiting.
    while [ -z "$stopped" ] && kill -0 "$shell"; do wait "$shell"; done
    if [ -z "$stopped" ]; then
        take_status
        await_filters
        read_notes
        conclude
        # The scheduler's TERM may have reached the job before us.
        if [[ -n $kill_follows && $status == 143 ]]; then soon is_stopped; fi
        # A program may still be saving its state.
        while [[ -n $warning && -z $stopped && $status != 0 ]] && kill -0 -- "${warned[@]}"; do
            sleep 0.1
        done
    fi
    if [[ -n $kill_follows && $stopped == outside && -z $hurried ]]; then await_termination; fi
    for watchdog in "${watchdogs[@]}"; do kill -KILL -- "-$watchdog" && wait "$watchdog"; done
    if [ -n "$cap" ]; then rm -f "$attempt/$COMMANDING"; fi
    interrupted=$stopped
    end_processes "-$shell"
    if [ -z "$status" ]; then take_status; fi
    # Also what was noted after the shell's own end, which the next job must not find.
    if [[ $status != 0 || -n $interrupted ]]; then read_notes; fi
    # Looking takes longer than a short job, so after those a worker leaves it for its own end.
    if [ -z "$worker" ] || ((SECONDS - launched > 1)); then end_strays; fi
    shell=''
} 2>/dev/null

make_directories() {
    [[ -d $attempt/$WORK && -d $job/$CHECKPOINT ]] && return
    # An earlier attempt may have made the job's directory read-only.
    if [[ -d $job && ! -w $job ]]; then chmod u+rwx "$job"; fi
    mkdir -p "$attempt/$WORK" "$job/$CHECKPOINT"
}

# Runs the job that was last read from `job_file`. Sets `record` to the text of its exit record,
# and `stage`, `status` and `interrupted` to what that says.
run_attempt() {
    local number=$((first_attempt + restart)) began=${EPOCHREALTIME:-$(date +%s.%N)}
    local finished='' facts='' dates='' unchecked='' in_doubt='' warned=() checks_in_shell=''
    local lasting='' early_variables=() fixed_variables=() later_variables=()
    local own_variables=(
        "SWEEP_JOB_ID=$job_id" "SWEEP_REPEAT=$repeat" "SWEEP_ATTEMPT=$number"
        "SWEEP_CHECKPOINT_DIR=$job/$CHECKPOINT"
    )
    attempt=$job/$ATTEMPT$number stage=prepare status=''
    make_directories || exit 1
    if [ -z "$scratch" ] || enter_scratch; then
        if [ -n "$names_work" ]; then own_variables+=("$names_work=$attempt/$WORK"); fi
        if ((${#container[@]})); then stage=container; fi
        if [ -n "$validate$destination${container[*]}" ]; then checks_in_shell=yes; fi
        write_script || exit 1
        watch
        if [ -n "$slot" ]; then conclude_in_slot; fi
        if [[ $stage != 'done' || -n $interrupted ]]; then trims=''; fi
        if [ -n "$travels$trims" ]; then (pack_for_travel); fi
        if [ -n "$trims" ]; then trim; fi
    else
        stage=scratch status=1 interrupted=''
    fi
    if [ -n "$lasting" ]; then leave_scratch; fi
    if [[ -n ${inputs[*]}$shared_build && -z $interrupted ]]; then (share_unchanged); fi

    printf -v record '%s\n' "host=$host" "worker=$worker" "began=$began" "cpu=$cpu" \
        "kernel=$kernel" "cores=$own_cores" ${unchecked:+"$unchecked"} ${dates:+"dates=$dates"} \
        "${facts}stage=$stage"
    if ((${#warned[@]} && status != 0)); then record+=$'warned=yes\n'; fi
    if [ -n "$interrupted" ]; then record+="stopped=$interrupted"$'\n'; fi
    record+="status=$status"$'\n'
}

# Makes the text $1 appear whole as the file $2. The notes, which have served, are its draft.
leave_record() {
    exec </dev/null # a local job holds its cores, or keeps its driver asleep, by this
    if [ -n "$witness" ]; then end_witness; fi
    printf %s "$1" >"$notes" && mv "$notes" "$2"
}

# Runs the member `member` of the batch in `batch`, which a scheduler has started.
run_member() {
    local own=$batch/$member earlier
    # The driver's claims are files, and close a member to every later restart too.
    for ((earlier = 0; earlier < restart; earlier++)); do
        if [ -f "$own.$earlier.$CLAIM" ]; then exit 0; fi
    done
    if ! mkdir "$own.$restart.$CLAIM"; then
        if [ -e "$own.$restart.$CLAIM" ]; then exit 0; fi
        exit 1
    fi
    job_file=${job_file:-$own.$JOB}
    source "$job_file" || exit 1

    # A scheduler may requeue a job that has just succeeded. That success stands.
    for ((earlier = 0; earlier < restart; earlier++)); do
        if has_succeeded "$own.$earlier.$EXIT"; then
            ln -s "$ATTEMPT$((first_attempt + earlier))" "$job/$ATTEMPT$((first_attempt + restart))"
            ln "$own.$earlier.$EXIT" "$own.$restart.$EXIT" ||
                cp "$own.$earlier.$EXIT" "$own.$restart.$EXIT"
            exit 0
        fi
    done

    begin_supervising "$own.$restart.$CLAIM"
    run_attempt
    leave_record "$record" "$own.$restart.$EXIT"
    exit "$status"
}
