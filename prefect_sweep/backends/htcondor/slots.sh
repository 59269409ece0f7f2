# shellcheck shell=bash disable=SC2154,SC2034
# What a worker with slots needs to know of HTCondor. node/scripts/shares.sh calls these.
find_node() {
    local name number
    inherited _CONDOR_MACHINE_AD
    while read -r name _ number; do
        [[ $number =~ ^[0-9]+$ ]] || continue
        if [ "$name" = Cpus ]; then node_cores=$number; fi
        if [ "$name" = Memory ]; then node_memory=$number; fi
    done <"${value:-/dev/null}"
}

# HTCondor sets these to the cores of the whole allocation.
tell_share() {
    local name
    for name in {JULIA,MKL,NUMEXPR,OMP,OPENBLAS,TF}_NUM_THREADS CUBACORES GOMAXPROCS \
        OMP_THREAD_LIMIT PYTHON_CPU_COUNT ROOT_MAX_THREADS TF_LOOP_PARALLEL_ITERATIONS; do
        inherited "$name"
        if [ "$value" = "$node_cores" ]; then replace_variable "$name=$slot_cores"; fi
    done
}
