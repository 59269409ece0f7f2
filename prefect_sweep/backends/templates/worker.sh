# shellcheck shell=bash disable=SC1090,SC1091,SC2154,SC2034
# Runs packed jobs, one after another, inside one allocation.
# A submit file sets what it would for the wrapper, then sources this.

own=$batch/$member
source "${job_file:-$own.job}" || exit 1
# If the scheduler starts a worker again, the driver has replaced it already.
[ "$restart" = 0 ] || exit 0
if ! mkdir "$own.0.claim"; then
    [ -e "$own.0.claim" ] && exit 0
    exit 1
fi

SECONDS=0 stopped='' longest=0 began='' failed=0
if [[ $SLURM_JOB_END_TIME =~ ^[0-9]+$ ]]; then # from Slurm 23.02 on, also for a default limit
    printf -v now '%(%s)T' -1
    ((lifetime > 0 && lifetime < SLURM_JOB_END_TIME - now)) || lifetime=$((SLURM_JOB_END_TIME - now))
fi

# The record says why: `done` with no work left, or with `limit` for lack of time.
part() {
    printf '%s\n' "$@" >"$own.draft" && mv "$own.draft" "$own.0.exit"
    exit "$failed"
}

# Runs member $2 of the pack in $1, whose time limit is $3, unless it is taken.
take() {
    batch=$1 member=$2
    [ ! -e "$batch/$member.0.taken" ] || return 0
    [[ -z $stopped && ! -f $own.1.claim ]] || exit 1
    local needed=$(($3 > 0 ? $3 : longest)) # with no limit, the best guess is the longest so far
    if [ -n "$began" ] &&
        (((lifetime > 0 && SECONDS + needed + margin > lifetime) || (shift_length > 0 && SECONDS >= shift_length))); then
        part stage=done stopped=limit status=0
    fi
    set -C
    { echo "$_sweep_worker" >"$batch/$member.0.taken"; } 2>/dev/null
    status=$?
    set +C
    if [ "$status" != 0 ]; then
        [ -e "$batch/$member.0.taken" ] && return 0
        part stage=prepare status=1
    fi

    for name in "${!_sweep_@}"; do [[ $name == _sweep_root || $name == _sweep_worker ]] || unset "$name"; done
    began=$SECONDS job_file=$4
    source "$scripts/wrapper.sh" || failed=$marks_failure
    ((SECONDS - began < longest)) || longest=$((SECONDS - began + 1))
    [ "$stopped" != limit ] || stopped=''
    # Only the scheduler knows why something was killed, and it says so when the allocation ends.
    [[ -z $stopped && $status != 137 && -e $batch/$member.0.exit ]] || exit 1
}

deal() {
    local pack=$_sweep_root/$1
    [ -d "$pack" ] || mkdir -p "$pack"
    printf %s "$4" >"$_sweep_root/dealt.job" && take "$pack" "$2" "$3" "$_sweep_root/dealt.job"
}

follow_lane() {
    local -A passed
    local notice token size limit next
    while true; do
        for notice in "$_sweep_root/lanes/$lane"/*/ ''; do
            [[ -z $notice || (-d $notice && -z ${passed[$notice]}) ]] && break
        done
        [ -n "$notice" ] || return
        passed[$notice]=yes
        IFS=_/ read -r _ token size limit <<<"${notice#"$_sweep_root/lanes/$lane/"}"
        local pack=$_sweep_root/batches/${token: -2}/$token
        [ -d "$pack" ] || continue
        for ((next = 0; next < size; next++)); do
            [ -e "$pack/$next.0.taken" ] || take "$pack" "$next" "$limit"
        done
        rmdir "$notice" 2>/dev/null
    done
}

work
part stage=done status=0
