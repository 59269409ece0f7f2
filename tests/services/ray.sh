# shellcheck shell=bash
# A Ray head. Sourced by tests/testbed.

# Ray itself comes with the project's Python packages.
install_ray() { packages curl openssl procps; }

# A Ray head asks three cloud metadata services who it is, even with usage statistics off,
# unless its HOME holds ray_bootstrap_config.yaml. Start Ray only with these settings.
# Its GPU is only a number and a label.
up_ray() {
    local d=$DIR/ray
    local quiet="RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"
    quiet+=" RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$d/token"
    mkdir -p "$d"
    (umask 077; printf %s "${RAY_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}" >"$d/token")
    echo 'max_workers: 0' >"$d/ray_bootstrap_config.yaml"
    # shellcheck disable=SC2086
    spawn ray env HOME="$d" PYTHONUNBUFFERED=1 RAY_raylet_start_wait_time_s=120 $quiet \
        ray start --head --block --node-ip-address 127.0.0.1 \
        --port $((PORT + 5)) --dashboard-host 127.0.0.1 --dashboard-port $((PORT + 6)) \
        --ray-client-server-port $((PORT + 7)) --dashboard-agent-listen-port $((PORT + 8)) \
        --num-gpus 1 --labels ray.io/accelerator-type=AMD-Instinct-MI300X-OAM \
        --num-cpus "$SLOTS" --object-store-memory 200000000 --temp-dir "$d/tmp" --disable-usage-stats
    echo "export $quiet RAY_ADDRESS=127.0.0.1:$((PORT + 5))" \
        "RAY_API_SERVER_ADDRESS=http://127.0.0.1:$((PORT + 6))" >>"$DIR/env"
    wait_for Ray grep -q "runtime started" "$DIR/ray.out"
    wait_for Ray curl -sf -H "Authorization: Bearer $(cat "$d/token")" "http://127.0.0.1:$((PORT + 6))/api/jobs/"
}
