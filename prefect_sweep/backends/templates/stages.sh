# shellcheck shell=bash disable=SC1090,SC1091,SC2154,SC2317
# The user's part of an attempt: setup, build, command, outputs and validate, in one shell.
# Our names start with _sweep_, to stay out of the way of the user's.

_sweep_root=$1
source "$2"
_sweep_scripts=${BASH_SOURCE[0]%/*}
# Reading these takes as long as a short job, so they are read only where they are needed.
[ -z "$_sweep_inputs$_sweep_destination$_sweep_warmup" ] || source "$_sweep_scripts/shipping.sh"
source "$_sweep_scripts/measuring.sh"
_sweep_directory=$3
set --
# Variables that could not come in the environment. Here they cannot hide one of the wrapper's.
[ -z "$SWEEP_EXPORTS" ] || source "$SWEEP_EXPORTS"
unset SWEEP_EXPORTS

_sweep_note() { printf '%s\n' "$1" >>"$_sweep_directory/progress"; }

_sweep_call() { python3 -B -u "$_sweep_scripts/call.py" "$_sweep_directory" "$@"; }

# Both are shell functions, which only a login shell defines.
if ! type module >/dev/null 2>&1; then
    module() {
        unset -f module
        local file
        for file in "${MODULESHOME:-/usr/share/modules}/init/bash" /usr/share/lmod/lmod/init/bash \
            /etc/profile.d/*modules.sh /etc/profile.d/*lmod.sh; do
            [ -r "$file" ] && source "$file" && type module >/dev/null 2>&1 && break
        done
        module "$@"
    }
fi
if ! declare -F conda >/dev/null; then
    conda() {
        unset -f conda
        eval "$("${CONDA_EXE:-conda}" shell.bash hook)"
        conda "$@"
    }
fi

# A `set -eu` in setup is meant for the user's commands, and must not cut our own steps short.
_sweep_run() (
    # If the warning ended a program, the lines after it must not turn that into a success.
    [ -z "$_sweep_warning" ] ||
        trap '_sweep_status=$?; [ "$_sweep_status" = 0 ] || exit "$_sweep_status"' "$_sweep_warning"
    [[ $_sweep_flags != *e* ]] || set -e
    [[ $_sweep_flags != *u* ]] || set -u
    _sweep_script=$1
    set --
    eval "$_sweep_script"
)

_sweep_exists() (
    cd "$_sweep_directory/work" || exit
    source "$_sweep_scripts/shipping.sh"
    _sweep_globs
    # shellcheck disable=SC2086
    for path in $1; do [ -e "$path" ] && exit 0; done
    exit 1
)

# What a failed attempt wrote is kept apart, so that it never passes for a result.
_sweep_fail() {
    [ -z "$_sweep_destination" ] ||
        (cd "$_sweep_directory/work" && _sweep_deliver "$_sweep_destination.failed-$SWEEP_ATTEMPT")
    exit "$1"
}

[ -z "$_sweep_warning" ] || trap : "$_sweep_warning"
[ ${#_sweep_container[@]} = 0 ] || _sweep_note stage=prepare
cd "$_sweep_directory/work" || exit
[ -z "$_sweep_inputs" ] || _sweep_gather || exit
_sweep_export

_sweep_note stage=setup
for _sweep_line in "${_sweep_setup[@]}"; do
    eval "$_sweep_line"
    _sweep_status=$?
    [ "$_sweep_status" = 0 ] || exit "$_sweep_status"
done
_sweep_flags=$-
set +eu

_sweep_fact _sweep_cpu /proc/cpuinfo "model name"
_sweep_fact _sweep_cores /proc/self/status Cpus_allowed_list
_sweep_note "cpu=$_sweep_cpu"$'\n'"cores=$_sweep_cores"

if [ -n "$_sweep_build" ]; then
    _sweep_note stage=build
    # A build for one CPU may not suit another.
    _sweep_build_once "${_sweep_shared_build:+$_sweep_shared_build-${_sweep_cpu//[^a-zA-Z0-9]/}}"
    _sweep_status=$?
    [ "$_sweep_status" = 0 ] || exit "$_sweep_status"
fi

_sweep_note stage=command
for ((_sweep_round = 0; _sweep_round < ${_sweep_warmup:-0}; _sweep_round++)); do
    mkdir -p "$_sweep_directory/warmup" # so that the timed run finds nothing to resume from
    SWEEP_WARMUP=1 SWEEP_CHECKPOINT_DIR=$_sweep_directory/warmup _sweep_run "$_sweep_command" \
        >|"$_sweep_directory/stdout.log" 2>|"$_sweep_directory/stderr.log"
    _sweep_status=$?
    [ "$_sweep_status" = 0 ] || _sweep_fail "$_sweep_status"
    # shellcheck disable=SC2068
    (cd "$_sweep_directory/work" && _sweep_globs && rm -rf ../warmup && rm -f -- ${_sweep_timing_files[@]})
done

# In a shell of its own, whose children's peak memory is then the command's alone.
(
    [ -z "$_sweep_warning" ] || trap : "$_sweep_warning"
    _sweep_status=1
    {
        TIMEFORMAT='times=%3R %3U %3S'
        _sweep_start=$EPOCHREALTIME
        time _sweep_run "$_sweep_command" >&3 2>&4 3>&- 4>&-
        _sweep_status=$?
        _sweep_note "clock=$_sweep_start $EPOCHREALTIME"
    } 3>|"$_sweep_directory/stdout.log" 4>|"$_sweep_directory/stderr.log" 2>>"$_sweep_directory/progress"
    _sweep_exit_with_peak "$_sweep_status" >>"$_sweep_directory/progress"
)
_sweep_status=$?
[ "$_sweep_status" = 0 ] || _sweep_fail "$_sweep_status"

_sweep_note stage=outputs
_sweep_deadline=$((SECONDS + _sweep_grace))
for _sweep_pattern in "${_sweep_outputs[@]}"; do
    until [[ $_sweep_pattern != *[][*?\\]* && -e $_sweep_directory/work/$_sweep_pattern ]] ||
        _sweep_exists "$_sweep_pattern"; do
        if ((SECONDS >= _sweep_deadline)); then
            _sweep_note "missing=${_sweep_pattern//$'\n'/ }"
            _sweep_fail 1
        fi
        sleep 1
        ls "$_sweep_directory/work" >/dev/null # makes NFS look again
    done
done

if [ -n "$_sweep_validate" ]; then
    _sweep_note stage=validate
    SWEEP_STDOUT=$_sweep_directory/stdout.log _sweep_run "$_sweep_validate"
    _sweep_status=$?
    [ "$_sweep_status" = 0 ] || _sweep_fail "$_sweep_status"
fi

if [ -n "$_sweep_destination" ]; then
    _sweep_note stage=destination
    (cd "$_sweep_directory/work" && _sweep_deliver "$_sweep_destination") || exit
fi

_sweep_note stage=done
