# shellcheck shell=bash disable=SC2154
# Moves a job's files: into its directory, out to its destination, and back to the driver.
# Relative paths start at the attempt's `work`.

_sweep_globs() {
    IFS=
    set +f
    shopt -u failglob
    shopt -s nullglob globstar 2>/dev/null
}

_sweep_gather() (
    for snapshot in "${_sweep_inputs[@]}"; do cp -RPp "$snapshot/." . || exit; done
    for url in "${_sweep_urls[@]}"; do
        name=./${url##*/}
        if [ -e "$_sweep_root/fetched/$name" ]; then # by the scheduler
            ${_sweep_fetch:-mv} "$_sweep_root/fetched/$name" "$name"
        elif [[ $url =~ ^x?roots?: ]]; then
            xrdcp --nopbar "$url" "$name"
        else
            curl --fail --silent --show-error --location --globoff --output "$name" "$url"
        fi || exit
    done
    [ -z "$_sweep_travels" ] || _sweep_note_inputs
    set -- "${_sweep_links[@]}"
    while (($#)); do
        [ -e "$2" ] || { echo "the linked input $2 does not exist on $HOSTNAME"; exit 1; }
        [[ $1 != */* ]] || mkdir -p -- "${1%/*}"
        ln -sfn -- "$2" "$1" || exit
        shift 2
    done
)

_sweep_copy_file() {
    if [[ $2 =~ ^x?roots?: ]]; then
        # XRootD would take the rest of such a name for options, and write another file.
        [[ $1 != *\?* ]] || { echo "XRootD cannot take the name $1"; return 1; }
        xrdcp --force --nopbar --path "$PWD/$1" "$2/$1"
    else
        local target=$2/$1
        mkdir -p "${target%/*}" && cp -f "./$1" "$target.part" && mv -f "$target.part" "$target"
    fi
}

# Sets `files` to every file that `outputs` matches, and those in the directories that it matches.
_sweep_list_outputs() {
    _sweep_globs
    files=()
    for pattern in "${_sweep_outputs[@]}"; do
        # shellcheck disable=SC2206
        matches=($pattern)
        shopt -s dotglob
        for match in "${matches[@]}"; do
            for file in "${match#./}" "${match#./}"/**; do [ ! -f "$file" ] || files+=("$file"); done
        done
        shopt -u dotglob
    done
}

# Copies the outputs under $1. Large ones then need not travel back as well.
_sweep_deliver() (
    if [[ $1 == /* && ! -d ${1%/*/*/*}/ ]]; then
        echo "$HOSTNAME does not see the directory ${1%/*/*/*}"
        exit 1
    fi
    _sweep_list_outputs
    for file in "${files[@]}"; do _sweep_copy_file "$file" "$1" || exit; done
    for file in ${_sweep_largest:+"${files[@]}"}; do
        for kept in "${_sweep_metric_files[@]}"; do [ "$file" -ef "$kept" ] && continue 2; done
        if [ -f "$file" ] && (($(wc -c <"$file") > _sweep_largest)); then
            rm -f -- "$file" && printf '%s\n' "$file" >>../elsewhere.txt
        fi
    done
    exit 0
)

# Runs a command on many files, a few hundred at a time.
_sweep_in_parts() {
    local command=$1 at
    shift
    for ((at = 1; at <= $#; at += 200)); do "$command" "${@:at:200}"; done
}

_sweep_note_inputs() (
    _sweep_globs
    shopt -s dotglob
    files=()
    for file in ./**; do [[ ! -f $file || -L $file || $file == *$'\n'* ]] || files+=("$file"); done
    _sweep_in_parts cksum "${files[@]}" >../inputs.sums
)

# Outputs and metric files must arrive, so links to them become copies. Of the rest, inputs that
# the job left as they were need not come back.
_sweep_pack() (
    declare -A wanted before
    _sweep_list_outputs
    for file in "${files[@]}" "${_sweep_metric_files[@]}"; do
        path=./${file#./}
        wanted[$path]=yes
        while [[ $path == */* && -e $path ]]; do
            [ ! -L "$path" ] || { cp -RL "$path" "$path.copy" && rm "$path" && mv "$path.copy" "$path"; }
            path=${path%/*}
        done
    done
    [ -f ../inputs.sums ] || exit 0
    files=() unchanged=()
    while IFS= read -r line; do
        before[$line]=yes file=${line#* * }
        [[ ! -f $file || -n ${wanted[$file]} ]] || files+=("$file")
    done <../inputs.sums
    _sweep_in_parts cksum "${files[@]}" >../inputs.sums
    while IFS= read -r line; do [ -z "${before[$line]}" ] || unchanged+=("${line#* * }"); done <../inputs.sums
    for ((at = 0; at < ${#_sweep_links[@]}; at += 2)); do
        [ ! -L "${_sweep_links[at]}" ] || unchanged+=("./${_sweep_links[at]}")
    done
    _sweep_remove() { rm -f "$@"; }
    _sweep_in_parts _sweep_remove ../inputs.sums "${unchanged[@]}"
)

# HTCondor holds a job whose outputs have anything but readable files and directories among them.
_sweep_make_portable() (
    _sweep_globs
    shopt -s dotglob
    chmod -R u+rwX "$1"
    for path in "$1"/**; do
        if [ -L "$path" ]; then
            [[ -f $path && -r $path ]] || rm -f "$path"
        else
            [[ -f $path || -d $path || ! -e $path ]] || rm -f "$path"
        fi
    done
)

# Where nothing outlasts the job, an output that is too large to return must fail it. Of a log or
# a metric's file the end is enough. $1 is the exit record.
_sweep_drop_large() (
    _sweep_list_outputs
    shopt -s dotglob
    total=0
    for file in ../*.log ./** ../../checkpoint/**; do
        [ -f "$file" ] || continue
        size=$(wc -c <"$file")
        if ((size <= _sweep_largest && total + size <= 5 * _sweep_largest)); then
            total=$((total + size))
            continue
        fi
        for output in "${files[@]}"; do
            if [[ $file -ef $output && -z $_sweep_destination && $(<"$1") == *$'stage=done\nstatus=0' ]]; then
                printf 'missing=%s\nstage=return\nstatus=1\n' "${output//$'\n'/ }" >>"$1"
            fi
        done
        for kept in ../*.log "${_sweep_metric_files[@]}"; do
            [ "$file" -ef "$kept" ] || continue
            tail -c "$_sweep_largest" "$file" >"$file.end" && mv "$file.end" "$file"
            continue 2
        done
        rm -f "$file" && printf '%s\n' "${file#./}" >>../elsewhere.txt
    done
)

# A line for each directory and file: its kind, then in Base64 its content, then its name.
_sweep_print_files() (
    _sweep_globs
    shopt -s dotglob
    for path in jobs/*/*/** batches/*/*/*.{log,exit}; do
        if [ -d "$path" ]; then
            printf 'd '
        else
            [ -x "$path" ] && printf 'x ' || printf 'f '
            [ ! -s "$path" ] || base64 -w0 "$path"
        fi
        printf ' '
        if [[ $path == *[!-a-zA-Z0-9_./]* || $path == *[![:ascii:]]* ]]; then
            printf '=%s\n' "$(printf %s "$path" | base64 -w0)"
        else
            printf '%s\n' "$path"
        fi
    done
)
