# shellcheck shell=bash disable=SC1090,SC2153,SC2154,SC2034
# Runs packed jobs, one after another, inside one allocation or one of its slots (slots.sh).

# In seconds: how long a worker waits for a promised pack. The driver may have been killed.
PATIENCE=30

# Takes the worker's own claim, or exits if the driver has fenced it. This comes as late as can be:
# the driver replaces a worker that dies after this at no job's cost.
claim_worker() {
    [ -z "$has_claim" ] || return 0
    local claim=$own.0.$CLAIM${slot:+/$slot}
    if ! mkdir ${slot:+-p} "$claim"; then
        if [[ -z $slot && -e $claim ]]; then exit 0; fi
        exit 1
    fi
    has_claim=yes
    begin_supervising "$claim"
}

# Ends the worker, with the arguments as the lines of its exit record. That says why: `done` with
# no work left, or with `limit` when it cannot go on.
end_worker() {
    if [ -n "$slot" ]; then end_slot "$@"; fi
    claim_worker
    end_strays
    printf -v record '%s\n' "$@"
    leave_record "$record" "$own.0.$EXIT"
    exit "$failed"
}

# Succeeds if a job that needs $1 seconds should be left to another worker.
is_too_late() {
    ((lifetime > 0 && SECONDS + $1 + margin > lifetime)) && return 0
    ((shift_length > 0 && SECONDS >= shift_length))
}

# Runs member $2 of the pack in $1, whose time limit is $3, unless it is taken. If it gets the job,
# it first prepares the attempts in `ahead`.
take() {
    local entry=$1/$2.0 written=''
    [ ! -e "$entry.$TAKEN" ] || return 0
    claim_worker
    [[ -z $dismissed && ! -f $own.1.$CLAIM ]] || exit 1
    # With no limit, the best guess is the longest so far.
    if [ -n "$job_began" ] && is_too_late $(($3 > 0 ? $3 : longest)); then
        end_worker stage=done stopped=limit status=0
    fi
    set -C
    if echo "$worker"; then written=0; else written=1; fi 2>/dev/null >"$entry.$TAKEN"
    set +C
    if [[ -z $written && -e $entry.$TAKEN ]]; then return 0; fi
    if [ "$written" != 0 ]; then
        if [ -n "$written" ]; then rm -f "$entry.$TAKEN"; fi # the disk is full
        end_worker stage=prepare status=1
    fi

    job_began=$SECONDS job_file=${4:-$1/$2.$JOB}
    # With `keep: failures` the driver removes the file of a job that has succeeded, then its claim.
    if [ ! -e "$job_file" ]; then
        rm -f "$entry.$TAKEN"
        return 0
    fi
    source "$job_file" || exit 1
    if ((${#ahead[@]})); then prepare "${ahead[@]}"; fi
    run_attempt
    # One write, since starting `mv` would take longer than a short job. The last line counts.
    printf %s "$record" >"$entry.$EXIT" || exit 1
    if [ "$status" != 0 ]; then failed=$marks_failure; fi
    ((SECONDS - job_began < longest)) || longest=$((SECONDS - job_began + 1))
    [ -z "$dismissed" ] || exit 1
    # Only the scheduler knows why something was killed, and it says so when the allocation ends.
    [[ -n $has_neighbours || $interrupted =~ limit|cap || ($status != 137 && $status != 143) ]] || exit 1
    # A node that cannot set one job up would fail them all.
    if [[ $stage == prepare || $stage == scratch ]]; then end_worker stage=done stopped=limit status=0; fi
    stopped='' hurried=''
}

# Makes the directories of many attempts with one program.
prepare() {
    (cd "$root" && exec mkdir -p "${@/%$ATTEMPT*/$CHECKPOINT}" "${@/%//$WORK}")
}

# Runs an assigned job, which came in the worker's own file. $1 to $3 are as for `take`, but with
# the pack's path from the run's directory, and $4 is the text of the job's file.
run_assigned() {
    local pack=$root/$1 file=$root/assigned$slot.$JOB
    [ ! -e "$pack/$2.0.$TAKEN" ] || return 0
    [ -d "$pack" ] || mkdir -p "$pack"
    printf %s "$4" >"$file" && take "$pack" "$2" "$3" "$file"
}

# Pauses if the driver has promised another pack, and fails if there is none worth waiting for.
#
# The driver keeps only so many jobs in packs, and short jobs can run out before it has added more.
# A new worker would then have to wait in the scheduler's queue. So the notice of a pack that has
# the file `more` stays as the `promise`, until a worker has been through a later pack.
await_pack() {
    [[ -d $promise && -z $dismissed && ! -f $own.0.$CLAIM && ! -f $own.1.$CLAIM ]] || return 1
    if is_too_late 0; then return 1; fi
    if ((SECONDS - idle_since >= PATIENCE)); then
        rmdir "$promise" 2>/dev/null
        return 1
    fi
    job_began=$SECONDS # from now on, even its first job must fit in the time that is left
    sleep 0.5
    return 0
}

# Runs the free jobs of each pack that has a notice in this worker's pool, the oldest pack first.
follow_pool() {
    local notices=$root/$POOLS/$pool passed='' notice name token size seconds next attempts pack
    local ahead promise='' idle_since=0
    while true; do
        for notice in "$notices"/*/ ''; do
            name=${notice#"$notices/"}
            if [[ -d $notice && $passed != *"$name"* ]]; then break; fi
        done
        if [ -z "$notice" ]; then
            if await_pack; then continue; else return; fi
        fi
        passed+=$name
        IFS=_/ read -r _ token size seconds <<<"$name"
        find_batch "$token"
        pack=$value
        [ -d "$pack" ] || continue
        IFS=$'\n' read -r -d '' -a attempts <"$pack/$ATTEMPTS"
        for ((next = 0; next < size; next++)); do
            [[ ! -e $pack/$next.0.$TAKEN && -e $pack/$next.$JOB ]] || continue
            [ -d "$root/${attempts[next]}/$WORK" ] || prepare "${attempts[@]:next:50}"
            # Whoever gets the first job of a block prepares the next, or all would do so at once.
            ahead=()
            if ((next % 50 == 0)); then ahead=("${attempts[@]:next+50:50}"); fi
            take "$pack" "$next" "$seconds"
        done
        if [ -d "$promise" ]; then rmdir "$promise" 2>/dev/null; fi
        if [ -e "$pack/$MORE" ]; then
            promise=$notice idle_since=$SECONDS
        else
            rmdir "$notice" 2>/dev/null
        fi
    done
}

# Runs the worker `member` of the batch in `batch`, which a scheduler has started.
run_worker() {
    local now
    own=$batch/$member
    source "${job_file:-$own.$JOB}" || exit 1
    # If the scheduler starts a worker again, the driver has replaced it already.
    [ "$restart" = 0 ] || exit 0

    SECONDS=0 has_claim='' longest=0 job_began='' failed=0
    inherited SLURM_JOB_END_TIME # from Slurm 23.02 on, also for a default limit
    if [[ $value =~ ^[0-9]+$ ]]; then
        now=$(date +%s)
        ((lifetime > 0 && lifetime < value - now)) || lifetime=$((value - now))
    fi
    if [ -n "$slots" ]; then run_slots; fi
    work
    end_worker stage=done status=0
}
