# shellcheck shell=bash disable=SC1090,SC2154,SC2317
# Runs one attempt of one job: claims it, watches over it and leaves its exit record.
# A submit file sets `_sweep_root`, `batch`, `member`, `restart` and `scripts`, then sources this.
# So does a worker, for each job that it has taken. It needs bash and coreutils alone.

claim=$batch/$member.$restart
job_file=${job_file:-$batch/$member.job}

if [ -z "$_sweep_worker" ]; then
    # The driver's claims are files, and close a member to every later restart too.
    for ((earlier = 0; earlier < restart; earlier++)); do
        [ -f "$batch/$member.$earlier.claim" ] && exit 0
    done
    if ! mkdir "$claim.claim"; then
        [ -e "$claim.claim" ] && exit 0
        exit 1
    fi
    stopped=''
fi

source "$job_file" || exit 1
export SWEEP_ATTEMPT=$((_sweep_attempt + restart))
attempt=$_sweep_job/attempt-$SWEEP_ATTEMPT
progress=$attempt/progress

# A scheduler may requeue a job that has just succeeded. That success stands.
for ((earlier = 0; earlier < restart; earlier++)); do
    record=$batch/$member.$earlier.exit
    if [[ -f $record && $(<"$record") == *$'stage=done\nstatus=0' ]]; then
        ln -s "attempt-$((_sweep_attempt + earlier))" "$attempt"
        ln "$record" "$claim.exit" || cp "$record" "$claim.exit"
        exit 0
    fi
done

stages='' watchdog='' warned='' status=1
trap 'stopped=${stopped:-outside} dismissed=yes' TERM INT HUP
trap 'stopped=${stopped:-limit}' ALRM
trap 'warned=yes; [ -n "$stages" ] && kill -"${_sweep_warning:-USR1}" -- "-$stages"' USR1

# Sleeps in short spells, so as not to outlive a killed wrapper and signal a stranger.
after() {
    local left=$1
    while ((left > 0)); do
        sleep $((left > 30 ? 30 : left))
        left=$((left - 30))
        kill -0 $$ || exit
    done
    kill -"$2" $$
}

keep_time() {
    [ -z "$_sweep_warning" ] || after "$_sweep_warn_after" USR1
    [ -z "$_sweep_limit" ] || after $((_sweep_limit - _sweep_warn_after)) ALRM
}

end_group() {
    kill -TERM -- "-$1" || return
    for ((tenths = 0; tenths < 50; tenths++)); do
        kill -0 -- "-$1" || return
        sleep 0.1
    done
    kill -KILL -- "-$1"
}

# Apptainer reads this option as CSV, so any path can be quoted.
show_in_container() {
    local path=${1//\"/\"\"}
    [ ! -e "$1" ] || shell+=(--mount "type=bind,\"source=$path\",\"destination=$path\"")
}

[[ -d $attempt/work && -d $_sweep_job/checkpoint ]] ||
    mkdir -p "$attempt/work" "$_sweep_job/checkpoint" || exit 1
printf 'host=%s\nworker=%s\nbegan=%s\nstage=prepare\n' "$HOSTNAME" "$_sweep_worker" "$EPOCHREALTIME" \
    >"$progress" || exit 1

shell=("$BASH")
if [ ${#_sweep_container[@]} != 0 ]; then
    echo stage=container >>"$progress"
    shell=("$(command -v apptainer || command -v singularity || echo apptainer)" exec)
    show_in_container "$_sweep_root"
    for ((at = 1; at < ${#_sweep_links[@]}; at += 2)); do show_in_container "${_sweep_links[at]}"; done
    [[ $_sweep_destination != /* ]] || show_in_container "${_sweep_destination%/*/*/*}"
    shell+=("${_sweep_container[@]}" bash)
fi

# With job control on, each of these gets a process group that can be signalled as a whole.
set -m
"${shell[@]}" "$scripts/stages.sh" "$_sweep_root" "$job_file" "$attempt" \
    </dev/null >>"$attempt/steps.log" 2>&1 &
stages=$!
if [ -n "$_sweep_limit$_sweep_warning" ]; then
    keep_time 2>/dev/null &
    watchdog=$!
fi
set +m

{
    # A trapped signal ends `wait` early. Only a stop ends the waiting.
    while [ -z "$stopped" ] && kill -0 "$stages"; do wait "$stages"; done
    [ -z "$watchdog" ] || { kill -KILL -- "-$watchdog" && wait "$watchdog"; }
    interrupted=$stopped
    end_group "$stages"
    wait "$stages"
    status=$?
} 2>/dev/null

[ -z "$_sweep_travels" ] || (
    declare -F _sweep_pack >/dev/null || source "$scripts/shipping.sh"
    cd "$attempt/work" && _sweep_pack
)

{
    [ -z "$warned" ] || [ "$status" = 0 ] || echo "warned=yes"
    [ -z "$interrupted" ] || echo "stopped=$interrupted"
    echo "status=$status"
} >>"$progress" &&
    if [ -n "$_sweep_worker" ]; then
        # One write, since starting `mv` would take longer than a short job. The last line counts.
        IFS= read -r -d '' record <"$progress"
        printf %s "$record" >"$claim.exit"
    else
        mv "$progress" "$claim.exit"
    fi
return "$status"
