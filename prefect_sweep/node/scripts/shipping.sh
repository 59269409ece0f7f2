# shellcheck shell=bash disable=SC2154
# Moves a job's files: into its directory, out to its destination, and back to the driver.
# Relative paths start at the attempt's `work`.

# Succeeds if the directory $1 holds at least $2 regular files.
holds_files() {
    local path count=0
    list_tree "$1"
    for path in "${tree[@]}"; do
        if [ -f "$path" ]; then count=$((count + 1)); fi
    done
    ((count >= $2))
}

# Succeeds if a file that was just copied from the snapshot $1 is not what its manifest says. Only
# one that is newer than the manifest is read.
is_spoilt() {
    local path sum manifest=''
    [ -f "$1.json" ] || return 1
    list_tree "$1"
    for path in "${tree[@]}"; do
        path=.${path#"$1"}
        [[ -f $path && $path -nt $1.json ]] || continue
        sum=$(sha256sum <"$path") || continue
        manifest=${manifest:-$(<"$1.json")}
        if [[ $manifest != *"${sum%% *}"* ]]; then
            echo "$1/${path#./} has been changed since it was stored"
            return 0
        fi
    done
    return 1
}

# Puts the job's inputs into the current directory: its snapshots, its URLs and its links.
gather() {
    local at url name copied
    for at in "${!inputs[@]}"; do
        copy_tree "${inputs[at]}" .
        copied=$?
        # Counted after the copy, since a scratch cleaner may be at work during it.
        if [ -n "${file_counts[at]}" ] && ! holds_files "${inputs[at]}" "${file_counts[at]}"; then
            echo "${inputs[at]} should hold ${file_counts[at]} files, and has lost some"
            note thinned=yes
            return 1
        fi
        [ "$copied" = 0 ] || return 1
        if is_spoilt "${inputs[at]}"; then
            note thinned=yes
            return 1
        fi
    done
    for url in "${urls[@]}"; do
        name=./${url##*/}
        if [ -e "$root/$FETCHED/$name" ]; then # by the scheduler
            "$fetch" "$root/$FETCHED/$name" "$name"
        elif [[ $url =~ ^x?roots?: ]]; then
            run_as_job xrdcp --nopbar "$url" "$name"
        else
            run_as_job curl --fail --silent --show-error --location --globoff --output "$name" "$url"
        fi || return
    done
    if [[ -n $travels && ${#inputs[@]} != 0 ]]; then note_inputs; fi
    set -- "${links[@]}"
    while (($#)); do
        if [ ! -e "$2" ]; then
            echo "the linked input $2 does not exist on ${host:-$HOSTNAME}"
            return 1
        fi
        if [[ $1 == */* ]]; then mkdir -p -- "${1%/*}"; fi
        ln -sfn -- "$2" "$1" || return
        shift 2
    done
}

# For programs that need the job's proxies and credentials. Setup may also have put them on PATH.
run_as_job() (
    inherited PATH
    hand_on "PATH=${value:+$value:}$PATH"
    become "$@"
)

copy_file() {
    if [[ $2 =~ ^x?roots?: ]]; then
        # XRootD would take the rest of such a name for options, and write another file.
        if [[ $1 == *\?* ]]; then
            echo "XRootD cannot take the name $1"
            return 1
        fi
        run_as_job xrdcp --force --nopbar --path "$PWD/$1" "$2/$1"
    else
        local target=$2/$1
        mkdir -p "${target%/*}" && cp -f "./$1" "$target.part" && mv -f "$target.part" "$target"
    fi
}

# Sets `files` to every file that `outputs` matches, and those in the directories that it matches.
list_outputs() {
    local pattern path file
    files=()
    for pattern in "${outputs[@]}"; do
        match "$pattern" .
        for path in "${matches[@]}"; do
            path=${path#./}
            list_tree "${path%/}"
            for file in "$path" "${tree[@]}"; do
                if [ -f "$file" ]; then files+=("$file"); fi
            done
        done
    done
}

# Removes a file that is too large to come back, and lists it.
leave_elsewhere() {
    local name=${1#./}
    name=${name//\\/\\\\}
    [ -f "../$ELSEWHERE" ] || rm -rf "../$ELSEWHERE"
    rm -f -- "$1" && printf '%s\n' "${name//$'\n'/\\n}" >>"../$ELSEWHERE"
}

# Copies the outputs under $1. Large ones then need not travel back as well.
deliver() {
    local file kept
    if [[ $1 == /* && ! -d ${1%/*/*/*}/ ]]; then
        echo "$HOSTNAME does not see the directory ${1%/*/*/*}"
        return 1
    fi
    list_outputs
    for file in "${files[@]}"; do copy_file "$file" "$1" || return; done
    [ -n "$largest" ] || return 0
    for file in "${files[@]}"; do
        for kept in "${metric_files[@]}"; do
            if [ "$file" -ef "$kept" ]; then continue 2; fi
        done
        if [ -f "$file" ] && (($(wc -c <"$file") > largest)); then leave_elsewhere "$file"; fi
    done
    return 0
}

# Runs a program on many files, a few hundred at a time.
in_parts() {
    local program=$1 at
    shift
    for ((at = 1; at <= $#; at += 200)); do "$program" "${@:at:200}"; done
}

remove() { rm -f "$@"; }

# Writes the checksums by which `pack_for_travel` knows the inputs that the job has not changed.
note_inputs() {
    local file files=()
    list_tree .
    for file in "${tree[@]}"; do
        if [[ -f $file && ! -L $file && $file != *$'\n'* ]]; then files+=("$file"); fi
    done
    in_parts cksum "${files[@]}" >"../$SUMS"
}

# Outputs and metric files must arrive, so links to them become copies. Of the rest, inputs that
# the job left as they were need not come back.
pack_for_travel() {
    local file path
    if [[ ! -w $attempt || ! -w $attempt/$WORK ]]; then chmod -R u+rwX "$attempt"; fi
    cd "$attempt/$WORK" || return
    list_outputs
    for file in "${files[@]}" "${metric_files[@]}"; do
        path=./${file#./}
        while [[ $path == */* && -e $path ]]; do
            if [ -L "$path" ]; then
                cp -RL "$path" "$path.copy" && rm "$path" && mv "$path.copy" "$path"
            fi
            path=${path%/*}
        done
    done
    if [ -f "../$SUMS" ]; then drop_unchanged_inputs "${files[@]}" "${metric_files[@]}"; fi
}

# Removes the inputs that have the checksums which they came with, but for those in the arguments.
drop_unchanged_inputs() {
    local file line at files=() unchanged=()
    local -A wanted before 2>/dev/null || return 0 # before bash 4, all of them travel back
    for file; do wanted[./${file#./}]=yes; done
    while IFS= read -r line; do
        before[$line]=yes file=${line#* * }
        if [[ -f $file && -z ${wanted[$file]} ]]; then files+=("$file"); fi
    done <"../$SUMS"
    in_parts cksum "${files[@]}" >"../$SUMS" || return 0
    while IFS= read -r line; do
        if [ -n "${before[$line]}" ]; then unchanged+=("${line#* * }"); fi
    done <"../$SUMS"
    for ((at = 0; at < ${#links[@]}; at += 2)); do
        if [ -L "${links[at]}" ]; then unchanged+=("./${links[at]}"); fi
    done
    in_parts remove "../$SUMS" "${unchanged[@]}"
}

# HTCondor holds a job whose outputs have anything but readable files and directories among them.
make_portable() {
    local path
    chmod -R u+rwX "$1"
    list_tree "$1"
    for path in "${tree[@]}"; do
        if [ -L "$path" ]; then
            [[ -f $path && -r $path ]] || rm -f "$path"
        else
            [[ -f $path || -d $path || ! -e $path ]] || rm -f "$path"
        fi
    done
}
