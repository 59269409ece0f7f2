# shellcheck shell=bash disable=SC1090,SC1091,SC2317
# Reads the login profile, where sites put the scheduler on PATH and which `ssh HOST COMMAND` skips.
#
# Prints the name of this connection, and then a script that has the profile's effect on a command:
# its changes to exported variables, and the exported functions, the umask and the limits.
for _sweep_name in $(compgen -e); do printf -v "_sweep_was_$_sweep_name" %s "${!_sweep_name}"; done
_sweep_path=$PATH _sweep_connection=$SSH_CONNECTION
exec() { :; } # a profile may start the user's favourite shell
{
    source /etc/profile
    for _sweep_file in ~/.bash_profile ~/.bash_login ~/.profile; do
        [ -r "$_sweep_file" ] && { source "$_sweep_file"; break; }
    done
} </dev/null >/dev/null 2>&1
set +aeu
unset -f exec
PATH=$PATH:$_sweep_path
(
    unset IFS
    printf '%s\n' "$_sweep_connection"
    for _sweep_name in $(compgen -e); do
        _sweep_was=_sweep_was_$_sweep_name
        if [[ -z ${!_sweep_was+set} || ${!_sweep_was} != "${!_sweep_name}" ]]; then
            printf 'export %s=%q\n' "$_sweep_name" "${!_sweep_name}"
        fi
    done
    for _sweep_was in "${!_sweep_was_@}"; do
        _sweep_name=${_sweep_was#_sweep_was_}
        if [[ -z ${!_sweep_name+set} ]]; then printf 'unset %s\n' "$_sweep_name"; fi
    done
    umask -p
    # Slurm gives a job the limits of its sbatch.
    for _sweep_limit in -{S,H}{c,d,f,l,m,n,s,t,u,v}; do
        printf 'ulimit %s ' "$_sweep_limit"
        ulimit "$_sweep_limit" || echo
    done
    echo 'shopt -s extglob' # which a function may need to be parsed
    export -pf
) 2>/dev/null
