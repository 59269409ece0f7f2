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
    shopt -s nullglob globstar globasciiranges 2>/dev/null
    # shellcheck disable=SC2206
    found=("$directory"/$pattern)
    shopt -u nullglob
    for path in "${found[@]}"; do
        # Before bash 5.2, `.*` also matches these two.
        if [[ -e $path && $path != */. && $path != */.. && $path != "$directory/" ]]; then
            matches+=("${path#"$directory/"}")
        fi
    done
}

# Sets `tree` to everything under the directory $1, hidden or not. Links are not followed.
list_tree() {
    shopt -s nullglob globstar dotglob
    tree=("$1"/**/*)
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
