# shellcheck shell=bash
# An XRootD server, which stands for EOS. Sourced by tests/testbed.
# shellcheck disable=SC2153

install_xrootd() { packages xrootd-server xrootd-client socat iproute2; }

# XRootD listens on every address, so it gets a network of its own, behind a relay on loopback.
# It serves DIR/xrootd/data, in which `/eos` is writable.
up_xrootd() {
    local d=$DIR/xrootd port=$((PORT + 11))
    mkdir -p "$d/data/eos"
    printf 'all.export /eos\noss.localroot %s\n' "$d/data" >"$d/config"
    chown -R xrootd "$d"
    chmod a+x "$DIR"
    spawn xrootd unshare --net sh -c "ip link set lo up
        socat UNIX-LISTEN:$d/socket,fork TCP:127.0.0.1:$port &
        exec xrootd -R xrootd -I v4 -p $port -a $d -c $d/config"
    spawn relay socat "TCP-LISTEN:$port,bind=127.0.0.1,reuseaddr,fork" "UNIX-CONNECT:$d/socket"
    echo "export TESTBED_XROOTD=root://127.0.0.1:$port" >>"$DIR/env"
    wait_for XRootD env XRD_CONNECTIONRETRY=1 timeout 1 xrdfs "127.0.0.1:$port" ls /eos
}
