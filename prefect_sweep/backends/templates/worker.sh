# shellcheck shell=bash disable=SC1090,SC1091,SC2154,SC2034
# Runs packed jobs, one after another, inside one allocation.
# A submit file sets what it would for the wrapper, then sources this.

own=$batch/$member
source "${job_file:-$own.job}" || exit 1
# If the scheduler starts a worker again, the driver has replaced it already.
[ "$restart" = 0 ] || exit 0

SECONDS=0 on_duty='' stopped='' dismissed='' longest=0 began='' failed=0
if [[ $SLURM_JOB_END_TIME =~ ^[0-9]+$ ]]; then # from Slurm 23.02 on, also for a default limit
    printf -v now '%(%s)T' -1
    ((lifetime > 0 && lifetime < SLURM_JOB_END_TIME - now)) || lifetime=$((SLURM_JOB_END_TIME - now))
fi

# As late as can be: the driver replaces a worker that dies after this at no job's cost.
report_for_duty() {
    [ -z "$on_duty" ] || return 0
    if ! mkdir "$own.0.claim"; then
        [ -e "$own.0.claim" ] && exit 0
        exit 1
    fi
    on_duty=1
}

# The record says why: `done` with no work left, or with `limit` when it cannot go on.
part() {
    report_for_duty
    printf '%s\n' "$@" >"$own.draft" && mv "$own.draft" "$own.0.exit"
    exit "$failed"
}

# Runs member $2 of the pack in $1, whose time limit is $3, unless it is taken.
take() {
    batch=$1 member=$2
    [ ! -e "$batch/$member.0.taken" ] || return 0
    report_for_duty
    [[ -z $dismissed && ! -f $own.1.claim ]] || exit 1
    local needed=$(($3 > 0 ? $3 : longest)) # with no limit, the best guess is the longest so far
    if [ -n "$began" ] &&
        (((lifetime > 0 && SECONDS + needed + margin > lifetime) || (shift_length > 0 && SECONDS >= shift_length))); then
        part stage=done stopped=limit status=0
    fi
    status=''
    set -C
    { echo "$_sweep_worker"; status=$?; } 2>/dev/null >"$batch/$member.0.taken"
    set +C
    [[ -z $status && -e $batch/$member.0.taken ]] && return 0
    if [ "$status" != 0 ]; then
        [ -z "$status" ] || rm -f "$batch/$member.0.taken" # the disk is full
        part stage=prepare status=1
    fi

    for name in "${!_sweep_@}"; do [[ $name == _sweep_root || $name == _sweep_worker ]] || unset "$name"; done
    began=$SECONDS job_file=$4
    source "$scripts/wrapper.sh" || failed=$marks_failure
    ((SECONDS - began < longest)) || longest=$((SECONDS - began + 1))
    [ -s "$batch/$member.0.exit" ] || exit 1
    # Only the scheduler knows why something was killed, and it says so when the allocation ends.
    [[ -z $dismissed && ($interrupted == limit || ($status != 137 && $status != 143)) ]] || exit 1
    # A node that cannot set one job up would fail them all.
    [[ ${record##*stage=} != prepare* ]] || part stage=done stopped=limit status=0
    stopped=''
}

# Makes the directories of many attempts with one program.
prepare() {
    (cd "$_sweep_root" && exec mkdir -p "${@/%//work}" "${@/%attempt-*/checkpoint}")
}

deal() {
    local pack=$_sweep_root/$1
    [ -d "$pack" ] || mkdir -p "$pack"
    printf %s "$4" >"$_sweep_root/dealt.job" && take "$pack" "$2" "$3" "$_sweep_root/dealt.job"
}

follow_lane() {
    local passed notice token size limit next attempts
    while true; do
        for notice in "$_sweep_root/lanes/$lane"/*/ ''; do
            [[ -z $notice || (-d $notice && $passed != *"${notice##*/lanes/}"*) ]] && break
        done
        [ -n "$notice" ] || return
        passed+=${notice##*/lanes/}
        IFS=_/ read -r _ token size limit <<<"${notice#"$_sweep_root/lanes/$lane/"}"
        local pack=$_sweep_root/batches/${token: -2}/$token
        [ -d "$pack" ] || continue
        mapfile -t attempts <"$pack/attempts"
        for ((next = 0; next < size; next++)); do
            [ ! -e "$pack/$next.0.taken" ] || continue
            [ -d "$_sweep_root/${attempts[next]}/work" ] || prepare "${attempts[@]:next:50}"
            take "$pack" "$next" "$limit"
        done
        rmdir "$notice" 2>/dev/null
    done
}

work
part stage=done status=0
