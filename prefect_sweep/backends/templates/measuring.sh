# shellcheck shell=bash disable=SC2154
# What makes timings comparable: facts about the node, and one build for all of a point's repeats.

# Sets the variable $1 to the value of the first `name: value` line in $2 that has the name $3.
_sweep_fact() {
    local text
    # At once, since the kernel writes such a file anew for each line that `read` takes.
    [ ! -r "$2" ] || read -r -N 3000 text <"$2"
    [[ $text =~ $3..([^$'\n']*) ]]
    printf -v "$1" %s "${BASH_REMATCH[1]# }"
}

# Bash cannot ask for its children's peak, but the kernel keeps it for a program that replaces bash.
_sweep_exit_with_peak() {
    local getrusage facts
    case $OSTYPE-$HOSTTYPE in
        linux*-x86_64) getrusage=98 ;;
        linux*-aarch64) getrusage=165 ;;
        linux*-powerpc64*) getrusage=77 ;;
    esac
    [[ $1 = 0 && -n $getrusage && -x /usr/bin/perl ]] || exit "$1"
    # Asking costs more than a command that has not used one tick of CPU time.
    if [ -n "$_sweep_spare_peak" ] && IFS=' ' read -r -a facts </proc/self/stat; then
        ((facts[15] + facts[16] > 0)) || exit 0
    fi
    [ -z "$_sweep_warning" ] || trap '' "$_sweep_warning"
    # shellcheck disable=SC2016
    exec -c /usr/bin/perl -e '$u = "\0" x 256; syscall(0 + $ARGV[0], -1, $u) or print "peak=", unpack("x32 q", $u), "\n"' "$getrusage"
}

[ -n "$_sweep_build" ] || return 0

# Takes the build in the directory $1, or makes it and leaves it there. With no $1 it only builds.
_sweep_build_once() (
    _sweep_shared=$1 _sweep_lock=$1.lock _sweep_work=$_sweep_directory/work _sweep_still=0
    [ -z "$_sweep_warning" ] || trap : "$_sweep_warning"
    [ -z "$1" ] || mkdir -p "${1%/*}"
    # Another job is building while its beat goes on. After 30 seconds without, that job is dead.
    until [[ -z $1 || -e $1 ]] || mkdir "$_sweep_lock" 2>/dev/null; do
        _sweep_latest=$(cat "$_sweep_lock/beat" 2>/dev/null)
        [ "$_sweep_latest" = "$_sweep_beat" ] && _sweep_still=$((_sweep_still + 1)) || _sweep_still=0
        _sweep_beat=$_sweep_latest
        ((_sweep_still < 150)) || { rm -rf "$_sweep_lock"; _sweep_still=0; }
        sleep 0.2
    done
    [ ! -d "$1" ] || exec cp -RPpf "$1/." "$_sweep_work"
    [[ -n $1 && ! -e $1 ]] || { _sweep_run "$_sweep_build"; exit; }

    while echo "$RANDOM" >|"$_sweep_lock/beat"; do sleep 5; done >/dev/null 2>&1 &
    _sweep_heart=$! _sweep_draft=$1.$SWEEP_JOB_ID.$SWEEP_ATTEMPT
    trap 'kill "$_sweep_heart" 2>/dev/null; rm -rf "$_sweep_draft" "$_sweep_lock"' EXIT
    _sweep_run "$_sweep_build"
    _sweep_status=$?
    [ "$_sweep_status" = 0 ] || exit "$_sweep_status"
    # A copy of a build that names its own directory would work in this job's. A file says so.
    grep -rqF "/jobs/${_sweep_directory##*/jobs/}/work" "$_sweep_work" 2>/dev/null
    if [ $? = 1 ]; then
        cp -RPp "$_sweep_work" "$_sweep_draft" && mv -T "$_sweep_draft" "$_sweep_shared"
    else
        : >|"$_sweep_shared"
    fi 2>/dev/null
    exit 0
)
