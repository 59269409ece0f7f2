# shellcheck shell=bash
# Writes the jobs' variables, which come on standard input, to the file $1 for its owner alone.
# Bash starts with -p to keep the user's functions and options out, and must not hand that on.
set +p
(umask 077 && cat >"$1") || exit 1
exec condor_submit "${@:2}" </dev/null
