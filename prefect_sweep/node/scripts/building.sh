# shellcheck shell=bash disable=SC2154
# One build for all the jobs that it is the same for (core/points/builds.py).
#
# It is kept as SHARED/N/, where N is how many files and directories it holds, so that one which a
# scratch cleaner has thinned is known and made again. A file at SHARED says that this build
# cannot be shared. SHARED.lock exists while a job is building, and SHARED.failed after a failure.
# Large inputs that the build left unchanged are not kept with it, since each job has them.

# Besides 0 for a build that was taken, `take_build` ends with one of these.
BUILD_ALONE=10 BUILD_FOR_ALL=11

# A build for one CPU may not suit another.
name_build() {
    shared=$shared_build.${cpu//[^a-zA-Z0-9]/}
    lock=$shared.lock
}

# A file that is newer than the build has been edited, through a link in an ended job's directory.
is_whole() {
    local path
    list_tree "$1"
    [[ -d $1 && ${#tree[@]} == "${1##*/}" ]] || return 1
    for path in "${tree[@]}"; do
        if [[ -f $path && ! -L $path && $path -nt $1 ]]; then return 1; fi
    done
}

# Copies the shared build here, and waits for it if another job is at it. If there is none, this
# job must build: for all if it gets the lock, or for itself alone if the build cannot be shared.
take_build() {
    local kept latest beat still=0
    name_build
    mkdir -p "${shared%/*}" || return "$BUILD_ALONE"
    while true; do
        if [ -f "$shared" ]; then return "$BUILD_ALONE"; fi
        for kept in "$shared"/*; do
            is_whole "$kept" || continue
            copy_tree "$kept" . && is_whole "$kept" || return "$BUILD_ALONE"
            if [ -s "$shared/$NOTES" ]; then note "$(<"$shared/$NOTES")"; fi
            return 0
        done
        if mkdir "$lock" 2>/dev/null; then break; fi
        # Jobs do not queue up for a build that may fail each of them in turn.
        [[ -w ${shared%/*} && ! -e $shared.failed ]] || return "$BUILD_ALONE"
        # Another job is building while its beat goes on. After 30 seconds without, it is dead.
        latest=$(cat "$lock/beat" 2>/dev/null)
        if [ "$latest" = "$beat" ]; then still=$((still + 1)); else still=0; fi
        beat=$latest
        if ((still >= 150)); then
            rm -rf "$lock"
            still=0
        fi
        sleep 0.2
    done
    # The other job may have finished just before we got its lock.
    for kept in "$shared"/*; do
        if is_whole "$kept"; then
            rm -rf "$lock"
            take_build
            return
        fi
    done
    keep_beating </dev/null >/dev/null 2>&1 &
    echo $! >"$lock/heart"
    return "$BUILD_FOR_ALL"
}

keep_beating() {
    trap 'rm -rf "$lock"; exit' TERM
    while echo "$RANDOM" >"$lock/beat"; do
        sleep 5 &
        wait $!
    done
}

# Copies the build to the new directory $1, with its peak memory for the jobs that take it.
store_build() {
    local snapshot path last newest=$1/whole
    mkdir -p "$1/whole" && copy_tree . "$1/whole" || return
    for snapshot in "${inputs[@]}"; do
        find_unchanged "$snapshot"
        (cd "$1/whole" && in_parts remove "${same[@]}")
    done
    last=$(tail -n 1 "$notes")
    if [[ $last == "$MARK build_peak="* ]]; then echo "${last#* }" >"$1/$NOTES"; fi
    list_tree "$1/whole"
    touch "$1/whole"
    for path in "${tree[@]}"; do # an input may be dated in the future
        if [[ ! -L $path && $path -nt $newest ]]; then newest=$path; fi
    done
    touch -r "$newest" "$1/whole" && mv "$1/whole" "$1/${#tree[@]}"
}

# Keeps this job's build for the others, if its status $1 is 0, and gives up the lock.
leave_build() {
    local draft
    name_build
    draft=$shared.${job##*/}.${attempt##*/}
    if [ "$1" = 0 ]; then
        chmod -R u+w "$shared"
        rm -rf "$shared"
        # A copy of a build that names its own directory would work in this job's.
        grep -rqF "${attempt#"$root"}/$WORK" .
        if [ $? = 1 ]; then
            store_build "$draft" && [ ! -e "$shared" ] && mv "$draft" "$shared"
        else
            : >"$shared"
            note unshared=yes
        fi
        rm -f "$shared.failed"
    else
        : >"$shared.failed"
    fi
    kill -KILL "$(<"$lock/heart")"
    rm -rf "$draft" "$lock"
} 2>/dev/null
