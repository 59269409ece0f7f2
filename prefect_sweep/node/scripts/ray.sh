# shellcheck shell=bash disable=SC1090,SC1091,SC2153,SC2154,SC2034
# A Ray job's entrypoint. It runs in the unpacked package, which other jobs on this node share.
# The job's log is the only way back, so that is where the job's files are written at the end.
# Its arguments are the token, the member and, unless a variable carries it, the job's file.

source ./runtime.sh || exit
token=$1 member=$2 restart=0 scripts=$PWD kill_follows=yes
inherited TMPDIR
root=$(mktemp -d "${value:-/tmp}/sweep-XXXXXXXX") || exit
trap 'chmod -R u+rwX "$root"; rm -rf "$root"' EXIT
find_batch "$token"
batch=$value job_file=$root/job exports=$root/$EXPORTS
mkdir -p "$batch"

# Ray would expand the `$` in a variable's value, so these come encoded.
withhold SWEEP_JOB_FILE
if [ -n "$3" ]; then cp "$3" "$job_file"; else printf %s "$value" | base64 -d >"$job_file"; fi &&
    source "$job_file" || exit
withhold SWEEP_EXPORTS
printf %s "$value" | base64 -d >"$exports"
withhold SWEEP_HAS_SECRETS
has_secrets=$value

# Ray's workers block SIGINT, and those that a script has started ignore it and others. Bash can
# undo neither, but the `env` of coreutils 8.31 can, and `become` gives it these arguments.
if env --default-signal=INT true 2>/dev/null; then
    fixed=("--default-signal=HUP,INT,QUIT" "${fixed[@]}")
fi

attempt=$job/$ATTEMPT$first_attempt
mkdir -p "$attempt"
: >"$attempt/$STDOUT"
while IFS= read -r -d '' file; do
    if [[ -f $file && ! -x $file ]]; then chmod +x "$file"; fi
done <executables || exit
if [ -d "$CHECKPOINT" ]; then cp -R "$CHECKPOINT" "$job"; fi

# A zip file cannot hold every name. Such files come under a number, and are listed with their own.
if [ -s renamed ]; then
    if [ -d "$INPUTS" ]; then cp -R "$INPUTS" "$root"; fi
    while IFS= read -r -d '' stored && IFS= read -r -d '' name; do
        if [[ $name == "$CHECKPOINT"/* ]]; then name=$job/$name; else name=$root/$name; fi
        mkdir -p "${name%/*}" && cp -R "$stored" "$name"
    done <renamed
else
    ln -s "$scripts/$INPUTS" "$root/$INPUTS"
fi

# Ray cannot serve a log that is not UTF-8.
readable() { stdbuf -o0 tr -c '\t\n -~' '?'; }

# Where nothing outlasts the job, an output that is too large to return must fail it. Of a log or
# a metric's file the end is enough.
drop_large() {
    local file size output kept total=0 logs=("../$STDOUT" "../$STDERR" "../$STEPS") candidates
    list_outputs
    list_tree .
    candidates=("${logs[@]}" "${tree[@]}")
    list_tree "../../$CHECKPOINT"
    for file in "${candidates[@]}" "${tree[@]}"; do
        [ -f "$file" ] || continue
        size=$(wc -c <"$file")
        if ((size <= largest && total + size <= 5 * largest)); then
            total=$((total + size))
            continue
        fi
        for output in "${files[@]}"; do
            if [[ $file -ef $output && -z $destination ]] && has_succeeded "$record"; then
                printf 'missing=%s\nstage=return\nstatus=1\n' "${output//[[:cntrl:]]/ }" >>"$record"
            fi
        done
        for kept in "${logs[@]}" "${metric_files[@]}"; do
            [ "$file" -ef "$kept" ] || continue
            tail -c "$largest" "$file" >"$file.end" && mv "$file.end" "$file"
            continue 2
        done
        leave_elsewhere "$file"
    done
}

# A line for each directory and file: its kind, then in Base64 its content, then its name.
print_files() {
    local path
    list_tree "$job"
    for path in "$job" "${tree[@]}" "$batch/$member.$LOG" "$record"; do
        if [[ ! -e $path || $path == "$attempt/$SCRIPT" ]]; then continue; fi
        if [ -d "$path" ]; then
            printf 'd '
        else
            if [ -x "$path" ]; then printf 'x '; else printf 'f '; fi
            if [ -s "$path" ]; then base64 -w0 "$path"; fi
        fi
        path=${path#"$root/"}
        if [[ $path == *[!-a-zA-Z0-9_./]* ]]; then
            printf ' =%s\n' "$(printf %s "$path" | base64 -w0)"
        else
            printf ' %s\n' "$path"
        fi
    done
}

# In groups of their own, the wrapper and its guard outlive a killed worker and end the job with it.
set -m
run_member >"$batch/$member.$LOG" 2>&1 &
wrapper=$!
(
    while kill -0 $$ && kill -0 $PPID; do sleep 1; done
    kill -USR2 "$wrapper" # no KILL follows from Ray, so the wrapper must send it
    sleep 10
    chmod -R u+rwX "$root"
    rm -rf "$root"
) >/dev/null 2>&1 &
helpers=("-$!")
echo "--- $token output"
# Output is cut and respelt on this way, after which no secret in it could be masked.
if [ -z "$has_secrets" ]; then
    tail --pid=$$ -c +1 -f "$attempt/$STDOUT" | stdbuf -o0 head -c 4000000 | readable &
    helpers+=("-$(jobs -p %+)")
fi
set +m

trap 'kill -TERM "$wrapper"' TERM INT
{
    while kill -0 "$wrapper"; do wait "$wrapper"; done
    kill -KILL -- "${helpers[@]}"
    wait
} 2>/dev/null
trap '' TERM INT

make_portable "$job"
record=$batch/$member.0.$EXIT
if [ -f "$record" ]; then (cd "$attempt/$WORK" && drop_large); fi
printf '\n--- %s files\n' "$token"
print_files
echo "--- $token end"
if has_succeeded "$record"; then exit 0; fi

# Ray shows the last ten lines of a failed job's log as its message.
printf '\n\n\n\n\n\n\n\n\n\n'
if [ -z "$has_secrets" ]; then
    tail -q -n 5 "$attempt/$STEPS" "$attempt/$STDERR" 2>/dev/null | tail -c 2000 | readable
fi
exit 1
