# shellcheck shell=bash disable=SC2154,SC2034,SC2153
# Runs an attempt in the node's own storage, and brings its files back.
#
# For as long as the job runs, `attempt` names a private directory there, and `lasting` the real one.
# The logs are links to the real ones, so they can be followed and survive the node.

# Sets `value` to the directory that the spec's `scratch` names on this node.
find_scratch() {
    local name rest=$scratch path='' variable='^([^$]*)[$]([A-Za-z_][A-Za-z_0-9]*|[{][^}]*[}])(.*)'
    if [ "$scratch" = true ]; then
        for name in SLURM_TMPDIR _CONDOR_SCRATCH_DIR TMPDIR; do
            inherited "$name"
            if [[ $value == /* && -d $value ]]; then return; fi
        done
        value=/tmp
        return
    fi
    while [[ $rest =~ $variable ]]; do
        path+=${BASH_REMATCH[1]} name=${BASH_REMATCH[2]//[\{\}]/} rest=${BASH_REMATCH[3]}
        inherited "$name"
        if [ -z "$value" ]; then
            echo "\$$name, which \`scratch\` uses, is not set on $host"
            return 1
        fi
        path+=$value
    done
    value=$path$rest
}

enter_scratch() {
    local own log
    find_scratch && mkdir -p -- "$value" && own=$(mktemp -d "$value/sweep.XXXXXXXX") || return
    [[ $own == /* ]] || own=$PWD/$own
    lasting=$attempt attempt=$own/${attempt##*/} travels=yes
    mkdir -p "$attempt/$WORK" || return
    for log in "$STDOUT" "$STDERR" "$STEPS"; do : >>"$lasting/$log" || return; done
    ln -s "$lasting/$STDOUT" "$lasting/$STDERR" "$lasting/$STEPS" "$attempt"
} >>"$attempt/$STEPS" 2>&1

# Copies all but the logs to the real directory. It may be repeated.
bring_back() {
    local path files=()
    for path in "$attempt"/*; do
        case ${path##*/} in "$STDOUT" | "$STDERR" | "$STEPS") ;; *) files+=("$path") ;; esac
    done
    cp -RPpf "${files[@]}" "$lasting"
} >>"$lasting/$STEPS" 2>&1

# A success whose files have not come back is none.
leave_scratch() {
    if [ "$stage" != scratch ] && ! bring_back && [ "$stage" = 'done' ]; then
        stage=scratch status=1
    fi
    remove_trees "${attempt%/*}"
    attempt=$lasting lasting=''
}
