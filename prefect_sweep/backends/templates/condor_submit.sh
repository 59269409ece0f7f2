# shellcheck shell=bash
# Writes the jobs' variables, which come on standard input, where only their owner can read them.
(umask 077 && cat >environment) || exit 1
exec condor_submit "$@" </dev/null
