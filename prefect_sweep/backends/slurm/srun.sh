# shellcheck shell=bash disable=SC2154,SC2034
# srun kills its tasks on TERM or HUP, and swallows one INT. So Slurm is asked to signal them.
launcher=srun launcher_spoils='TERM HUP INT'
signal_tasks() {
    inherited SLURM_ARRAY_JOB_ID
    local id=${value}_$member
    # The id of an array's last job would stand for the whole array.
    if [ -z "$value" ]; then inherited SLURM_JOB_ID && id=$value; fi
    [ -n "$id" ] && run_as_job scancel --signal="$1" "$id"
}
