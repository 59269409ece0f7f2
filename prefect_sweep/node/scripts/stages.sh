# shellcheck shell=bash disable=SC2154,SC2034,SC2016,SC2030,SC2031
# The parts from which script.sh puts together the script of the user's shell. Each part starts at
# a line `## name`. This file is never run as it stands.
#
# The user's text must find a plain bash script around it, and our lines must work whatever that
# text did to the shell. So the shell is always in one of two states:
#
#   The user's   Their options and traps are in force, and no variable of ours exists.
#   Paused       The options and traps that would act on our lines are off. `_sweep_resume` holds
#                the line that removes our variables and turns them on again.
#
# Their text runs as `eval "$_sweep_resume$_sweep_text"`: at the top level, so that `declare` makes
# globals, and never as a condition, in which `set -e` would be ignored. Bash runs an ERR trap
# only for a command that began while it was set, so the `eval` does not fire it a second time.
#
# Rules for these parts:
# - Only keywords, assignments and `builtin NAME`: any other word may be a function of theirs.
#   Their aliases come too late, since the whole script is one command, and so is read at once.
# - Names start with `_sweep_`, which becomes a longer prefix when the scripts are bundled. That
#   prefix also marks our lines in the notes, where the wrapper ignores all others.
# - Whatever needs a program or a glob is a step (steps.sh), which runs in a shell of its own.

## pause
{
    _sweep_status=$? _sweep_flags=${-//[^aekmuvx]/} _sweep_traps='' _sweep_debug=''
    builtin set +aekmuvx
} >/dev/null 2>&1

## pause_traps
# A DEBUG trap may print, also inside the substitution.
{
    _sweep_status=$? _sweep_flags=${-//[^aekmuvx]/} \
        _sweep_listed=$({ \builtin trap -p >&3; } 3>&1 >/dev/null)
    builtin trap - DEBUG ERR RETURN
    builtin set +aekmuvx
} >/dev/null 2>&1
# Each trap is four words: trap -- ACTION CONDITION.
builtin eval "_sweep_listed=($_sweep_listed)"
_sweep_traps='' _sweep_debug=''
for ((_sweep_at = 0; _sweep_at < ${#_sweep_listed[@]}; _sweep_at += 4)); do
    builtin printf -v _sweep_trap '\\builtin trap -- %q %q; ' "${_sweep_listed[@]:_sweep_at+2:2}"
    case ${_sweep_listed[_sweep_at + 3]}:${_sweep_listed[_sweep_at + 2]} in
        EXIT:* | *:- | 'ERR:{ case ${#BASH_SOURCE'*) ;;
        DEBUG:*) _sweep_debug=$_sweep_trap ;;
        *) _sweep_traps+=$_sweep_trap ;;
    esac
done

## paused
_sweep_resume="{ \\builtin unset -v \"\${!_sweep_@}\"; $_sweep_traps"
_sweep_resume+="${_sweep_flags:+\\builtin set -$_sweep_flags; }$_sweep_debug} >/dev/null 2>&1"$'\n'

## watch_setup
# Notes a command of the item that fails unchecked. An ERR trap of the user's takes its place.
builtin printf -v _sweep_trap '%s \\builtin printf "_sweep_ unchecked=%s $?\\n" >>%q;; %s' \
    '{ case ${#BASH_SOURCE[@]}.$BASH_SUBSHELL in 1.0)' "$_sweep_item" "$_sweep_notes" \
    'esac; } 2>/dev/null'
builtin printf -v _sweep_resume '\\builtin trap -- %q ERR; %s' "$_sweep_trap" "$_sweep_resume"

## user_text
builtin eval "$_sweep_resume$_sweep_text"

## after_setup
# Output that setup has sent elsewhere stays there.
if [[ -e $_sweep_steps && -e /proc/self/fd/1 ]]; then
    [[ /proc/self/fd/1 -ef $_sweep_steps ]] || _sweep_out=1
    [[ /proc/self/fd/2 -ef $_sweep_steps ]] || _sweep_err=2
fi
if builtin read -r -N 3000 _sweep_facts 2>/dev/null </proc/self/status || [[ $_sweep_facts ]]; then
    _sweep_facts=${_sweep_facts##*Cpus_allowed_list:}
    builtin printf '_sweep_ cores=%s\n' "${_sweep_facts%%$'\n'*}" >>"$_sweep_notes"
fi

## note_software
builtin printf '_sweep_ path=%s\n_sweep_ modules=%s\n' "${PATH//$'\n'/ }" \
    "${LOADEDMODULES//$'\n'/ }" >>"$_sweep_notes"

## record
# Notes each line that a `record` command prints. A failure is noted too, and the job goes on.
(builtin eval "$_sweep_resume$_sweep_text") </dev/null >|"$_sweep_notes.record" 2>&1
_sweep_failure=$? _sweep_key="_sweep_ record.$_sweep_name="
builtin read -r -N 10000 _sweep_output <"$_sweep_notes.record" 2>/dev/null
_sweep_read=$?
if ((_sweep_read == 2)); then # before bash 4.1
    builtin read -r -d '' -n 10000 _sweep_output <"$_sweep_notes.record"
    _sweep_read=$?
fi
if ((_sweep_read == 0)); then
    _sweep_output+=$'\n'"(cut after 10,000 characters)"
fi
_sweep_output=${_sweep_output%$'\n'}
if ((_sweep_failure != 0)); then _sweep_output+=$'\n'"(exit status $_sweep_failure)"; fi
builtin printf '%s%s\n' "$_sweep_key" "${_sweep_output//$'\n'/$'\n'$_sweep_key}" >>"$_sweep_notes"

## heed_warning
# If the warning ended a program, the lines after it must not turn that into a success.
builtin printf -v _sweep_resume '\\builtin trap -- %q %s; %s' \
    'case $?${PIPESTATUS[*]} in [1-9]*) \builtin exit $? ;; *[1-9]*) \builtin exit 1 ;; esac' \
    "$_sweep_warning" "$_sweep_resume"

## untimed
(
    [[ ! /proc/self/fd/1 -ef $_sweep_stdout ]] || command exec >>"$_sweep_steps"
    [[ ! /proc/self/fd/2 -ef $_sweep_stderr ]] || command exec 2>>"$_sweep_steps"
    if [[ $_sweep_export ]]; then builtin export "${_sweep_export?}"; fi
    builtin eval "$_sweep_resume$_sweep_text"
)
_sweep_status=$?

## note_build_peak
# Ends a subshell whose only child was the build. `timed` measures the command in the same way.
[[ $_sweep_status == 0 && $_sweep_getrusage && -x /usr/bin/perl ]] || builtin exit "$_sweep_status"
builtin exec -c /usr/bin/perl -e '$u = "\0" x 256; syscall(0 + $ARGV[0], -1, $u)
    or open(N, ">>", $ARGV[1]) && printf N "_sweep_ build_peak=%d\n", unpack("x32 q", $u)' \
    "$_sweep_getrusage" "$_sweep_notes"

## warm_up
for ((_sweep_round = 0; _sweep_round < _sweep_rounds && _sweep_status == 0; _sweep_round++)); do
    "${_sweep_step[@]}" begin_warmup
    (
        builtin export SWEEP_WARMUP=1 "SWEEP_CHECKPOINT_DIR=$_sweep_warmup"
        builtin eval "$_sweep_resume$_sweep_text"
    ) 41>>"$_sweep_stdout" 42>>"$_sweep_stderr" 1>&"$_sweep_out" 2>&"$_sweep_err" 41>&- 42>&-
    _sweep_status=$?
    if ((_sweep_status == 0)); then "${_sweep_step[@]}" end_warmup; fi
done

## note_date
# Bash has a clock of its own only from version 5 on.
[[ $EPOCHREALTIME ]] || builtin command -p date '+_sweep_ date=%s.%N' >>"$_sweep_notes"

## timed
# The outer subshell has no other child, so its children's time and peak memory are the command's.
# `time` looks at TIMEFORMAT only at the end, and the command sees the user's.
(
    {
        time {
            _sweep_start=$EPOCHREALTIME
            (builtin eval "$_sweep_resume$_sweep_text") 2>&42 42>&-
            _sweep_status=$? _sweep_end=$EPOCHREALTIME
            builtin printf -v TIMEFORMAT %s '_sweep_ times=%3R %3U %3S'
            [[ $TIMEFORMAT == '_sweep_ '* ]] || _sweep_untimed=yes # it is read-only
        }
    } 42>&2 2>>"$_sweep_notes"
    {
        builtin printf '_sweep_ clock=%s %s\n' "$_sweep_start" "$_sweep_end"
        if [[ $_sweep_untimed ]]; then
            builtin printf '_sweep_ spent='
            builtin times
        fi
        [[ $_sweep_status == 0 && $_sweep_getrusage && -x /usr/bin/perl ]] ||
            builtin exit "$_sweep_status"
        # Asking costs more than a command that has not used one tick of CPU time.
        builtin set +o posix
        if [[ $_sweep_spare_peak ]] && builtin unset IFS && builtin read -r -a _sweep_stat; then
            ((_sweep_stat[15] + _sweep_stat[16] > 0)) || builtin exit 0
        fi </proc/self/stat
        # Bash cannot ask for its children's `rusage`, but a program that replaces it can.
        builtin exec -c /usr/bin/perl -e '$u = "\0" x 256; syscall(0 + $ARGV[0], -1, $u)
            or printf "_sweep_ peak=%d\n_sweep_ switches=%d %d\n", unpack("x32 q x88 q q", $u)' \
            "$_sweep_getrusage"
    } >>"$_sweep_notes" 2>&1
) 41>>"$_sweep_stdout" 42>>"$_sweep_stderr" 1>&"$_sweep_out" 2>&"$_sweep_err" 41>&- 42>&-

## lend_wait
# Only its parent can wait for a process. So the command gets a `wait` that writes the ids which it
# does not know to a file, and this shell answers each in a file of its own.
_sweep_jobs=" $(\builtin jobs -p) " _sweep_asked=$_sweep_notes.$$
_sweep_jobs=${_sweep_jobs//$'\n'/ }
builtin printf -v _sweep_lent '_sweep_jobs=%q _sweep_asked=%q' "$_sweep_jobs" "$_sweep_asked"
builtin declare -F wait >/dev/null || builtin eval "function wait { { builtin local $_sweep_lent"'
    builtin local _sweep_job _sweep_status=0 "_sweep_named=$#"
    if (($# == 0)) || [[ $1 == -* ]]; then
        builtin wait "$@" || builtin return
        (($# == 0)) || builtin return 0
        builtin eval "builtin set -- $_sweep_jobs"
    fi
    for _sweep_job; do
        builtin wait "$_sweep_job" && _sweep_status=0 || _sweep_status=$?
        if [[ $_sweep_status == 127 && $_sweep_job != *[!0-9]* ]]; then
            builtin echo "$_sweep_job" >>"$_sweep_asked"
            until [[ -s $_sweep_asked.$_sweep_job ]]; do builtin command -p sleep 0.02; done
            _sweep_status=$(<"$_sweep_asked.$_sweep_job")
        fi
    done
    ((_sweep_named == 0)) || builtin return "$_sweep_status"
} 2>/dev/null; }'
# The command runs in the background meanwhile, and so would ignore these.
_sweep_resume="\\builtin trap - INT QUIT; $_sweep_resume"

## answer_wait
_sweep_command=$!
while builtin kill -0 "$_sweep_command"; do
    [[ ! -e $_sweep_asked ]] || builtin eval "_sweep_wanted=($(<"$_sweep_asked"))"
    for _sweep_job in "${_sweep_wanted[@]}"; do
        if [[ $_sweep_jobs == *" $_sweep_job "* ]] && builtin kill -0 "$_sweep_job"; then
            builtin continue
        elif [[ ! -s $_sweep_asked.$_sweep_job ]]; then
            builtin wait "$_sweep_job"
            builtin echo "$?" >>"$_sweep_asked.$_sweep_job"
        fi
    done
    builtin command -p sleep 0.1
done 2>/dev/null
builtin wait "$_sweep_command"

## finish
# An EXIT trap of setup runs after this, with the user's options and the job's status.
builtin printf '_sweep_ finished=%s\n' "$_sweep_status" >>"$_sweep_notes"
if ((_sweep_status != 0)); then
    _sweep_resume="${_sweep_resume%$'\n'}; { (\\builtin exit $_sweep_status) && :; } 2>/dev/null"
fi
builtin eval "$_sweep_resume"

## module
# This and `conda` are shell functions, which only a login shell defines.
if ! builtin type module >/dev/null 2>&1; then
    function module {
        builtin unset -f module
        builtin local _sweep_file
        for _sweep_file in "${MODULESHOME:-/usr/share/modules}/init/bash" \
            /usr/share/lmod/lmod/init/bash /etc/profile.d/*modules.sh /etc/profile.d/*lmod.sh; do
            # shellcheck disable=SC1090
            [[ -r $_sweep_file ]] && builtin source "$_sweep_file" &&
                builtin type module >/dev/null 2>&1 && builtin break
        done
        module "$@"
    }
fi

## conda
if ! builtin declare -F conda >/dev/null; then
    function conda {
        builtin unset -f conda
        builtin eval "$("${CONDA_EXE:-conda}" shell.bash hook)"
        conda "$@"
    }
fi
