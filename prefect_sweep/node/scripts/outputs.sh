# shellcheck shell=bash disable=SC2034
# The one matcher of `outputs`. The driver runs it too (node/outputs.py).

# Sets `matches` to what the glob $1 matches in the directory $2, as paths relative to that.
match() {
    local pattern=$1 directory=$2 IFS='' LC_ALL path found=()
    matches=()
    if [[ $pattern != *[*?[]* ]]; then
        if [ -e "$directory/$pattern" ]; then matches=("$pattern"); fi
        return 0
    fi
    # `?` and brackets stand for one character of UTF-8, whatever the job's own locale is.
    if [[ $pattern == *[?[]* ]]; then
        local locale two_bytes=$'\303\251'
        for locale in C.UTF-8 en_US.UTF-8 C; do
            LC_ALL=$locale
            if ((${#two_bytes} == 1)); then break; fi
        done 2>/dev/null
    fi
    # Both of the last are there from bash 4.3 on. Before that, `**` is missing or follows links.
    if shopt -s nullglob globstar globasciiranges 2>/dev/null; then
        # shellcheck disable=SC2206
        found=("$directory"/$pattern)
    else
        expand_glob "$directory" "$pattern"
    fi
    shopt -u nullglob
    for path in "${found[@]}"; do
        # Before bash 5.2, `.*` also matches these two.
        if [[ -e $path && $path != */. && $path != */.. && $path != "$directory/" ]]; then
            matches+=("${path#"$directory/"}")
        fi
    done
}

# Adds to `found` what the glob $2 matches in the directory $1, without bash's own `**`.
# shellcheck disable=SC2206
expand_glob() {
    local glob=/$2 start directory directories
    if [[ $glob/ != */'**'/* ]]; then
        found+=("$1"$glob)
        return
    fi
    if [[ $glob/ == */'**/**'/* ]]; then
        expand_glob "$1" "${2%%'**/**'*}**${2#*'**/**'}"
        return
    fi
    if [[ $glob == */'**'/* ]]; then
        for start in "$1"${glob%%/'**'/*}/; do
            list_directories "${start%/}"
            for directory in "${directories[@]}"; do expand_glob "$directory" "${glob#*/'**'/}"; done
        done
        return
    fi
    # At the end of a glob, it matches files too and looks into no link.
    for start in "$1"${glob%'**'}; do
        found+=("$start")
        list_directories "${start%/}"
        for directory in "${directories[@]}"; do
            if [[ $directory/ == "$start" || ! -L $directory ]]; then found+=("$directory"/*); fi
        done
    done
}

# Sets `directories` to $1 and those beneath it, parents first. As with `**`, a link to a
# directory is among them, but none beneath the link.
list_directories() {
    local at path
    directories=("$1")
    for ((at = 0; at < ${#directories[@]}; at++)); do
        if ((at > 0)) && [ -L "${directories[at]}" ]; then continue; fi
        for path in "${directories[at]}"/*/; do directories+=("${path%/}"); done
    done
}

# Sets `tree` to everything under the directory $1, hidden or not.
list_tree() {
    local directory directories
    shopt -s nullglob dotglob
    list_directories "$1"
    tree=()
    for directory in "${directories[@]}"; do tree+=("$directory"/*); done
    shopt -u nullglob dotglob
}

# Reads pairs of a directory and a glob. Prints the matches of each, and an empty one after them.
# All of these end in a NUL.
print_matches() {
    local directory pattern
    while IFS= read -r -d '' directory && IFS= read -r -d '' pattern; do
        match "$pattern" "$directory"
        printf '%s\0' "${matches[@]}" ''
    done
}
