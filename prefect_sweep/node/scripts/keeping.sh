# shellcheck shell=bash disable=SC2154,SC2034
# Removes what a successful attempt need not keep, as the spec's `keep` says.

# Sets `wanted` to the paths in the current directory that the globs in `keep_globs` match. Each
# begins with `./`, and has `//` on both sides. Fails if all must stay.
list_wanted() {
    local pattern path slash=/
    wanted=//
    for pattern in "${keep_globs[@]}"; do
        match "$pattern" .
        for path in "${matches[@]}"; do
            path=./$path/
            while [[ $path == *//* || $path == */./* ]]; do
                path=${path//"//"/$slash} path=${path//"/./"/$slash}
            done
            [[ $path != ./ && $path != */../* ]] || return 1
            wanted+=$path/
        done
    done
}

# Adds to `unwanted` what the directory $1 holds besides the wanted paths and their parents.
find_unwanted() {
    local path
    for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        [[ -e $path || -L $path ]] || continue
        case $wanted in
            *"//$path//"*) ;;
            *"//$path/"*) [ -L "$path" ] || find_unwanted "$path" ;;
            *) unwanted+=("$path") ;;
        esac
    done
}

# Jobs can leave read-only directories. `chmod -R` would follow a link that is one of its arguments.
remove_trees() {
    local path
    rm -rf -- "$@" 2>/dev/null && return
    for path; do
        if [[ -d $path && ! -L $path ]]; then chmod -R u+rwX "$path"; fi
    done
    rm -rf -- "$@"
}

# Leaves an attempt its logs, a function's value, and the wanted files of `work`. If any of the
# job's own files go, a mark tells the driver, which would otherwise take them for never written.
trim() (
    local wanted unwanted=()
    cd "$attempt/$WORK" || return
    # A wanted link must outlast its target, so it becomes a copy, as a link among the outputs does.
    outputs=("${keep_globs[@]}")
    pack_for_travel
    if list_wanted; then find_unwanted .; fi
    if ((${#unwanted[@]})); then printf '%s\0' "${keep_globs[@]}" >"$attempt/$TRIMMED" || return; fi
    in_parts remove_trees "$attempt/$SCRIPT" "$job/$CHECKPOINT" "${unwanted[@]}"
)
