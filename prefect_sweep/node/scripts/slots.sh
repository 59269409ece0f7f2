# shellcheck shell=bash disable=SC2153,SC2154,SC2034
# Runs several packed jobs at once inside one allocation.
#
# A slot is a subshell that does just what a worker without slots does, under the same name. Slots
# race for jobs as workers do, so nothing stands between a slot and its next job. The worker's own
# shell only starts them, hands signals on, and sums up why they ended:
#
#   the worker                the worker, on several nodes
#     slot 0, slot 1, ...       launcher -> the worker's script again, for node 0
#                                             slot 0, slot 1, ...
#                               launcher -> the same for node 1
#
# A slot that finds no work ends, and is started again if a new pack comes while others are busy.
# If one ends for any other reason, the others finish their jobs and take no more, and the worker
# is replaced. shares.sh says what each slot gets.

# How a slot, or a node, exits if it has not died. With no work left that is 0.
AT_LIMIT=71 UNPREPARED=72

# Ends a slot. The arguments are those of `end_worker`.
end_slot() {
    if [ -n "$witness" ]; then end_witness; fi
    if [ -n "$has_claim" ]; then : >"$notes"; fi # it may be started again
    case $* in
        *stage=prepare*) exit "$UNPREPARED" ;;
        *stopped=limit*) exit "$AT_LIMIT" ;;
    esac
    exit 0
}

run_slot() {
    slot=$node.$1
    # shellcheck disable=SC2016
    if ((BASH_VERSINFO[0] < 4)); then BASHPID=$(exec "$BASH" -pc 'echo $PPID'); fi
    take_share "$1"
    count_memory_kills
    work
    end_slot stage=done
}

run_node() {
    hand_on "SWEEP_NODE=$1 $SECONDS $lifetime $job_began"
    launch_on_node "$1" "$batch/submit.sh"
}

# Starts the function $1 as child number $2.
start_child() {
    "$1" "$2" </dev/null &
    children[$2]=$!
}

# Notes the children that have ended. The first that did not end for lack of work sets `ending`.
reap_children() {
    local child status
    for child in "${!children[@]}"; do
        if kill -0 "${children[child]}"; then continue; fi
        wait "${children[child]}"
        status=$?
        unset 'children[child]'
        if ((status != 0 && ending == 0)); then
            ending=$status
            : >>"$own.1.$CLAIM" # as the driver does, to keep a worker from taking further jobs
        fi
    done
} 2>/dev/null

# Succeeds if the pool has packs that it did not have the last time.
has_new_packs() {
    local notices=("$root/$POOLS/$pool"/*/)
    [[ -d ${notices[0]} && ${notices[*]} != "$known_packs" ]] && known_packs=${notices[*]}
}

# Runs $2 children with the function $1, until all have ended. Sets `ending`.
run_children() {
    local child timer='' known_packs=''
    for ((child = 0; child < $2; child++)); do start_child "$1" "$child"; done
    # Only a worker's first jobs may start however little time it has left.
    job_began=$SECONDS
    while reap_children && ((${#children[@]})); do
        if ((ending == 0 && ${#children[@]} < $2)) && has_new_packs; then
            for ((child = 0; child < $2; child++)); do
                [ -n "${children[child]}" ] || start_child "$1" "$child"
            done
        fi
        if ! kill -0 "$timer" 2>/dev/null; then
            sleep 1 &
            timer=$!
        fi
        if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 403)); then sleep 0.1; else wait -n; fi 2>/dev/null
    done
    kill "$timer" 2>/dev/null
}

# Where a scheduler signals only the worker's own shell, each slot passes this on to its job.
dismiss_slots() {
    ending=1
    kill -"$1" "${children[@]}" 2>/dev/null
}

run_node_slots() {
    divide_node
    tell_slots
    find_memory_kills
    trap 'dismiss_slots TERM' TERM INT HUP
    trap 'dismiss_slots USR2' USR2
    run_children run_slot "$node_slots"
}

# Runs a worker that has slots, or its part on one of its nodes.
run_slots() {
    local children=() ending=0 node=0 nodes=1
    [ ! -f "$own.0.$CLAIM" ] || exit 0
    if declare -F count_nodes >/dev/null; then count_nodes; fi
    withhold SWEEP_NODE
    if [ -n "$value" ]; then
        read -r node SECONDS lifetime job_began <<<"$value"
        run_node_slots
        exit "$ending"
    elif ((nodes > 1)); then
        trap 'ending=1' TERM INT HUP # the scheduler itself tells what runs on the nodes
        run_children run_node "$nodes"
    else
        run_node_slots
    fi

    case $ending in
        0) record=$'stage=done\nstatus=0\n' ;;
        "$AT_LIMIT") record=$'stage=done\nstopped=limit\nstatus=0\n' ;;
        "$UNPREPARED") record=$'stage=prepare\nstatus=1\n' ;;
        *) exit 1 ;;
    esac
    rm -rf "${own:?}.0.$CLAIM"/*
    mkdir -p "$own.0.$CLAIM" || exit 0
    notes=$own.0.$CLAIM/$NOTES
    leave_record "$record" "$own.0.$EXIT"
    exit 0
}

# Adds to the facts of the attempt that has just run in this slot.
conclude_in_slot() {
    if [ -n "$has_neighbours" ]; then facts+=$'neighbours=yes\n'; fi
    if [[ -n $memory_events && -z $interrupted ]] && may_have_lost_a_process; then
        facts+=$'memory_kill=yes\n'
        if [ "$status" = 0 ]; then stage='command' status=137; fi
    fi
    # The scheduler may have lost sight of a slot whose worker was killed.
    kill -0 $$ 2>/dev/null || dismissed=yes
}
