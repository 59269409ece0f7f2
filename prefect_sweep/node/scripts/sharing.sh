# shellcheck shell=bash disable=SC2153,SC2154
# Lets the files that jobs leave unchanged take their space once.
#
# A running job has its own copy of its inputs and of a shared build, since no file mode keeps a job
# from writing. When it has ended, what it left as it was becomes a hard link to the stored file.
# That needs GNU's `stat` and `cp`, and a file system with hard links. Without them the copies stay.
#
# Somebody may later edit such a file in an ended job's directory, and so the stored one too. That
# is why `gather` and `take_build` distrust a stored file that is newer than it should be.

# ext4 and Lustre allow a file 65,000 names.
MOST_LINKS=60000

# Copies what the directory $1 holds into $2. Btrfs, XFS and ZFS then share the blocks.
copy_tree() {
    if [[ $OSTYPE == linux-gnu* ]]; then
        cp -RPpf --reflink=auto "$1/." "$2"
    else
        cp -RPpf "$1/." "$2"
    fi
}

# Succeeds if ./$1 is a regular file, and no part of its path is a symbolic link.
is_plain_file() {
    local path=$1
    [[ -f $path && $path != *$'\n'* ]] || return 1
    while [[ $path == */* ]]; do
        [ ! -L "$path" ] || return 1
        path=${path%/*}
    done
}

print_stamps() { stat -c '%s %a %y %n' "$@"; }

# Leaves in `same` the files for which the program $2 prints the same here as in the directory $1.
keep_alike() {
    local ours=() theirs=() alike=() line at
    ((${#same[@]})) || return 0
    while IFS= read -r line; do ours+=("$line"); done < <(in_parts "$2" "${same[@]}")
    while IFS= read -r line; do theirs+=("$line"); done < <(cd "$1" && in_parts "$2" "${same[@]}")
    if [[ ${#ours[@]} == "${#same[@]}" && ${#theirs[@]} == "${#same[@]}" ]]; then
        for at in "${!same[@]}"; do
            if [ "${ours[at]}" = "${theirs[at]}" ]; then alike+=("${same[at]}"); fi
        done
    fi
    same=("${alike[@]}")
}

print_sizes() { stat -c %s "$@"; }

# Sets `same` to the files here that equal those in the directory $1, and are worth sharing. Small
# ones, such as scripts, are so only if they are large together.
find_unchanged() {
    local path size files=() large=() at=0 small_bytes=0
    same=()
    list_tree "$1"
    for path in "${tree[@]}"; do
        path=.${path#"$1"}
        if is_plain_file "$path" && [[ ! -L $1/$path ]]; then files+=("$path"); fi
    done
    ((${#files[@]})) || return 0
    for size in $(in_parts print_sizes "${files[@]}"); do
        if ((size >= SHARED_BYTES)); then
            large+=("${files[at]}")
        else
            small_bytes=$((small_bytes + size))
        fi
        at=$((at + 1))
    done
    if ((small_bytes >= SHARED_BYTES)); then same=("${files[@]}"); else same=("${large[@]}"); fi
    keep_alike "$1" print_stamps
    # A job can set a file's time back, and some file systems count only whole seconds.
    keep_alike "$1" cksum
}

# Replaces stored files that can take no more links by copies of themselves.
renew_crowded() {
    local count path draft=$root/.draft-${job##*/}
    while IFS=' ' read -r count path; do
        ((count >= MOST_LINKS)) || continue
        path=${path%/}
        if cp -p "$path" "$draft"; then mv -f "$draft" "$path"; else rm -f "$draft"; fi
    done < <(stat -c '%h %n/' "$@")
}

# Each link takes its file's place in one step, and one that cannot be made leaves the file.
link_into_work() {
    renew_crowded "$@"
    cp -lf --parents "$@" "$attempt/$WORK"
}

# The wrapper calls this when the job has ended, unless that has neither inputs nor a shared build.
share_unchanged() {
    local stored sources=()
    # Where files travel, unchanged inputs have been removed.
    if [ -z "$travels" ]; then sources=("${inputs[@]}"); fi
    if [ -n "$shared_build" ]; then
        name_build
        sources+=("$shared"/*/)
    fi
    [ ! -L "$attempt/$WORK" ] && cd "$attempt/$WORK" || return
    for stored in "${sources[@]}"; do
        find_unchanged "${stored%/}"
        ((${#same[@]})) || continue
        (cd "$stored" && in_parts link_into_work "${same[@]}")
    done
} 2>/dev/null
