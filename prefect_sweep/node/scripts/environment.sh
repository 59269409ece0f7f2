# shellcheck shell=bash disable=SC2034
# Sets the job's environment aside, so that it cannot touch our shell, nor our shell touch it.
#
# Our shells start with `bash -p`, which reads no BASH_ENV and takes no functions or options from
# the environment. What is left to do is the variables: they move into the array `environment`,
# as NAME=VALUE, and are unset. From then on any name is ours to use, and our programs (mkdir, cp)
# run in the C locale with nothing but a PATH. `become` turns the array into an environment again.
# Names that are no shell identifiers, as those of exported functions, bash hands on by itself.

set +o posix # which POSIXLY_CORRECT turns on even so

# The kernel's copy is as it was before bash, or the lines above this file, changed anything.
if [ -r "/proc/$$/environ" ]; then
    exec 3<"/proc/$$/environ"
else
    exec 3< <(env -0)
fi
LC_ALL=C # in another, `read` takes half a character and the NUL after it for one
unset -v environment names fixed removed entry
environment=() fixed=()
if ! mapfile -t -d '' environment <&3 2>/dev/null; then # before bash 4.4
    while IFS= read -r -d '' entry <&3; do environment+=("$entry"); done
fi
exec 3<&-

# Every job pays for this loop, so it does nothing for an ordinary name.
names=("${environment[@]%%=*}")
removed=("${names[@]}")
for entry in "${!names[@]}"; do
    case ${names[entry]} in
        '' | [0-9]* | *[!a-zA-Z0-9_]* | _) unset 'environment[entry]' 'names[entry]' 'removed[entry]' ;;
        # They describe an outer job, if this sweep was started from one.
        SWEEP_WARMUP | SWEEP_STDOUT) unset 'environment[entry]' ;;
        # Bash cannot assign to these, so `env` must.
        SHELLOPTS | BASHOPTS | BASH_VERSINFO | PPID | UID | EUID)
            fixed+=("${environment[entry]}")
            export -n "${names[entry]}"
            unset 'environment[entry]' 'names[entry]' 'removed[entry]'
            ;;
        # Those of this loop, and those of bash that would lose their meaning.
        environment | names | fixed | removed | entry | BASH | BASHPID | BASH_CMDS | BASH_SOURCE | \
            PWD | PATH | RANDOM | SECONDS | EPOCHREALTIME | HOSTNAME | IFS)
            export -n "${names[entry]}"
            unset 'removed[entry]'
            ;;
    esac
done
unset -v OLDPWD "${removed[@]}" 2>/dev/null

# Adds each NAME=VALUE to the job's environment.
hand_on() {
    environment+=("$@")
    names+=("${@%%=*}")
}

# Sets `value` to that of the variable $1 in the job's environment.
inherited() {
    local entry
    value=''
    for entry in "${environment[@]}"; do
        case $entry in "$1="*) value=${entry#*=} ;; esac
    done
}

# Takes the variable $1 out of the job's environment, and sets `value` to what it was.
withhold() {
    local at
    inherited "$1"
    for at in "${!environment[@]}"; do
        if [[ ${environment[at]} == "$1="* ]]; then unset 'environment[at]'; fi
    done
}

# Adds those of a file of `export` lines, for variables that could not come in the environment.
hand_on_file() {
    # shellcheck disable=SC2317
    export() { hand_on "$@"; }
    # shellcheck disable=SC1090
    source "$1" || exit 1
    unset -f export
}

# Sets `value` to the path of the program $1, or to nothing. From bash 4 on that takes no process.
find_program() {
    value=''
    if ((BASH_VERSINFO[0] < 4)); then
        value=$(type -P "$1")
    elif hash "$1" 2>/dev/null; then
        value=${BASH_CMDS[$1]}
    fi
}

# Replaces this subshell with a program that gets the job's environment.
become() {
    if ((${#fixed[@]})); then
        find_program env
        set -- "$value" "${fixed[@]}" "$@"
    fi
    # Any variable of ours may share a name with one of the job's, so only arguments are used here.
    set -- "${#environment[@]}" "${environment[@]}" "PWD=$PWD" "$@"
    {
        unset -v PATH SHLVL "${names[@]}"
        export -- "${@:2:$1+1}"
    } 2>/dev/null
    shift "$(($1 + 2))"
    exec "$@"
}

# Our programs are looked for on $1, but never in the current directory, which may be the job's.
set_path() {
    local rest=$1: directory absolute=''
    while [ -n "$rest" ]; do
        directory=${rest%%:*} rest=${rest#*:}
        if [[ $directory == /* ]]; then absolute+=$directory:; fi
    done
    export PATH=${absolute}/usr/local/bin:/usr/bin:/bin
}

set_path "$PATH"
