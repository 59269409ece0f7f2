# shellcheck shell=bash disable=SC2154
# One build for all of a point's repeats.
#
# It is kept as SHARED/N/, where N is how many files and directories it holds, so that one which a
# scratch cleaner has thinned is known and made again. A file at SHARED says that this build
# cannot be shared. SHARED.lock exists while a job is building.

# Besides 0 for a build that was taken, `take_build` ends with one of these.
BUILD_ALONE=10 BUILD_FOR_ALL=11

# A build for one CPU may not suit another.
name_build() {
    shared=$shared_build.${cpu//[^a-zA-Z0-9]/}
    lock=$shared.lock
}

is_whole() {
    list_tree "$1"
    [[ -d $1 && ${#tree[@]} == "${1##*/}" ]]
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
            cp -RPpf "$kept/." . && is_whole "$kept" && return 0
            return "$BUILD_ALONE"
        done
        if mkdir "$lock" 2>/dev/null; then break; fi
        [ -w "${shared%/*}" ] || return "$BUILD_ALONE"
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
            list_tree .
            mkdir "$draft" && cp -RPp . "$draft/${#tree[@]}" &&
                [ ! -e "$shared" ] && mv "$draft" "$shared"
        else
            : >"$shared"
        fi
    fi
    kill -KILL "$(<"$lock/heart")"
    rm -rf "$draft" "$lock"
} 2>/dev/null
