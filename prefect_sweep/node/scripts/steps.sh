# shellcheck shell=bash disable=SC2154,SC2034,SC1090
# What we do between the user's stages. Their shell starts each step as a shell of its own, so it
# runs in their container, and `xrdcp` finds what setup has prepared.

note() { printf '%s %s\n' "$MARK" "$1" >>"$notes"; }

# Sets `missing` to a glob of `outputs` that matches nothing within the grace period, and fails.
await_outputs() {
    local pattern deadline=$((SECONDS + grace))
    for pattern in "${outputs[@]}"; do
        until match "$pattern" "$attempt/$WORK" && ((${#matches[@]})); do
            if ((SECONDS >= deadline)) || [ -n "$stopped" ]; then
                missing=${pattern//[[:cntrl:]]/ }
                return 1
            fi
            sleep 1
            ls "$attempt/$WORK" >/dev/null # makes NFS look again
        done
    done
}

check_outputs() {
    await_outputs && return
    note "missing=$missing"
    return 1
}

deliver_outputs() { deliver "$destination"; }

# What a failed attempt wrote is kept apart, so that it never passes for a result.
deliver_failed() { deliver "$destination.failed-${attempt##*"/$ATTEMPT"}"; }

# A warm-up has checkpoints of its own, so that the timed run finds nothing to resume from.
begin_warmup() { mkdir -p "$attempt/$WARMUP"; }

end_warmup() {
    local pattern log stale=()
    for pattern in "${timing_files[@]}"; do
        match "$pattern" .
        stale+=("${matches[@]}")
    done
    rm -rf -- "${attempt:?}/$WARMUP" "${attempt:?}/$RETURNED" "${attempt:?}/$VALUE"
    if ((${#stale[@]})); then rm -f -- "${stale[@]}"; fi
    for log in "$STDOUT" "$STDERR"; do : >"$attempt/$log"; done
}

run_step() {
    root=$1 attempt=$3 notes=$4 cpu=$5
    set_path "$6"
    source "$2" && cd "$attempt/$WORK" || exit
    "${@:7}"
}

if [ "${BASH_SOURCE[0]}" = "$0" ]; then run_step "$@"; fi
