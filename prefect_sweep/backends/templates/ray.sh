# shellcheck shell=bash disable=SC1090,SC1091,SC2154
# A Ray job's entrypoint. It runs in the unpacked package, which other jobs on this node share.
# The job's log is the only way back, so that is where the job's files are written at the end.

token=$1 member=$2 restart=0
scripts=$PWD
_sweep_root=$(mktemp -d "${TMPDIR:-/tmp}/sweep-XXXXXXXX") || exit
trap 'chmod -R u+rwX "$_sweep_root"; rm -rf "$_sweep_root"' EXIT
batch=$_sweep_root/batches/${token: -2}/$token
job_file=$_sweep_root/job
mkdir -p "$batch"

# Ray would expand the `$` in a variable's value, so these come encoded.
base64 -d <<<"$SWEEP_JOB_FILE" >"$job_file" && source "$job_file" || exit
base64 -d <<<"$SWEEP_EXPORTS" >"$_sweep_root/environment"
unset SWEEP_JOB_FILE
export SWEEP_EXPORTS=$_sweep_root/environment
attempt=$_sweep_job/attempt-$_sweep_attempt
mkdir -p "$attempt"
: >"$attempt/stdout.log"
while IFS= read -r -d '' file; do [ -x "$file" ] || chmod +x "$file"; done <executables
ln -s "$scripts/inputs" "$_sweep_root/inputs"
[ ! -d checkpoint ] || cp -R checkpoint "$_sweep_job"

# Ray cannot serve a log that is not UTF-8.
readable() { LC_ALL=C stdbuf -o0 tr -c '\t\n -~' '?'; }

# In groups of their own, the wrapper and its guard outlive a killed worker and end the job with it.
set -m
"$BASH" -c "$(declare -p _sweep_root batch member restart scripts job_file); source ./wrapper.sh" \
    >"$batch/$member.log" 2>&1 &
wrapper=$!
(
    while kill -0 $$ && kill -0 $PPID; do sleep 1; done
    kill -TERM "$wrapper"
    sleep 10
    chmod -R u+rwX "$_sweep_root"
    rm -rf "$_sweep_root"
) >/dev/null 2>&1 &
guard=$!
echo "--- $token output"
tail --pid=$$ -c +1 -f "$attempt/stdout.log" | stdbuf -o0 head -c 4000000 | readable &
follower=$(jobs -p %+)
set +m

trap 'kill -TERM "$wrapper"' TERM INT
{
    while kill -0 "$wrapper"; do wait "$wrapper"; done
    kill -KILL -- "-$guard" "-$follower"
    wait
} 2>/dev/null
trap '' TERM INT

source "$scripts/shipping.sh"
_sweep_make_portable "$_sweep_job"
record=$batch/$member.0.exit
[ ! -f "$record" ] || (cd "$attempt/work" && _sweep_drop_large "$record")
printf '\n--- %s files\n' "$token"
(cd "$_sweep_root" && _sweep_print_files)
echo "--- $token end"

# Ray shows the last ten lines of a failed job's log as its message.
status=1
[[ -f $record && $(<"$record") == *$'stage=done\nstatus=0' ]] && status=0
if [ "$status" != 0 ]; then
    printf '\n\n\n\n\n\n\n\n\n\n'
    tail -q -n 5 "$attempt"/{steps,stderr}.log 2>/dev/null | tail -c 2000 | readable
fi
exit "$status"
