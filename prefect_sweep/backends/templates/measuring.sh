# shellcheck shell=bash disable=SC2154
# What makes timings comparable: facts about the node, and one build for all of a point's repeats.

# The value of the first `name: value` line with this name.
_sweep_fact() {
    local name value
    [ -r "$1" ] || return 0
    while IFS=:$'\t' read -r name value; do
        [ "$name" != "$2" ] || { printf %s "$value"; break; }
    done <"$1"
}

# Bash cannot ask for its children's peak, but the kernel keeps it for a program that replaces bash.
_sweep_exit_with_peak() {
    local getrusage
    case $OSTYPE-$HOSTTYPE in
        linux*-x86_64) getrusage=98 ;;
        linux*-aarch64) getrusage=165 ;;
        linux*-powerpc64*) getrusage=77 ;;
    esac
    [[ $1 = 0 && -n $getrusage && -x /usr/bin/perl ]] || exit "$1"
    [ -z "$_sweep_warning" ] || trap '' "$_sweep_warning"
    # shellcheck disable=SC2016
    exec -c /usr/bin/perl -e '$u = "\0" x 256; syscall(0 + $ARGV[0], -1, $u) or print "peak=", unpack("x32 q", $u), "\n"' "$getrusage"
}

# Takes the build in the directory $1, or makes it and leaves it there. With no $1 it only builds.
_sweep_build_once() (
    _sweep_shared=$1 _sweep_beat='' _sweep_still=0
    [ -n "$_sweep_shared" ] || { _sweep_run "$_sweep_build"; exit; }
    [ -z "$_sweep_warning" ] || trap : "$_sweep_warning"
    mkdir -p "${_sweep_shared%/*}"
    # Another job is building while its beat goes on. After 30 seconds without, that job is dead.
    until [ -d "$_sweep_shared" ] || mkdir "$_sweep_shared.lock" 2>/dev/null || ((_sweep_still > 150)); do
        _sweep_latest=$(cat "$_sweep_shared.lock/beat" 2>/dev/null)
        [ "$_sweep_latest" = "$_sweep_beat" ] && _sweep_still=$((_sweep_still + 1)) || _sweep_still=0
        _sweep_beat=$_sweep_latest
        sleep 0.2
    done
    if [ -d "$_sweep_shared" ]; then
        cp -RPpf "$_sweep_shared/." "$_sweep_directory/work"
        exit
    fi
    while echo "$RANDOM" >"$_sweep_shared.lock/beat"; do sleep 5; done >/dev/null 2>&1 &
    _sweep_heart=$!
    _sweep_run "$_sweep_build"
    _sweep_status=$?
    _sweep_draft=$_sweep_shared.$SWEEP_JOB_ID.$SWEEP_ATTEMPT
    [ "$_sweep_status" != 0 ] || { cp -RPp "$_sweep_directory/work" "$_sweep_draft" && mv -T "$_sweep_draft" "$_sweep_shared"; } 2>/dev/null
    kill "$_sweep_heart"
    rm -rf "$_sweep_draft" "$_sweep_shared.lock"
    exit "$_sweep_status"
)
