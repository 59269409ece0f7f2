# shellcheck shell=bash
# PostgreSQL. Sourced by tests/testbed.

install_postgres() { packages postgresql; }

up_postgres() {
    local d=$DIR/postgres bin as=()
    bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
    mkdir -p "$d"
    if [ "$(id -u)" = 0 ]; then # PostgreSQL refuses to run as root
        chown postgres "$d"
        chmod a+x "$DIR"
        as=(setpriv --reuid=postgres --regid=postgres --clear-groups)
    fi
    (cd / && "${as[@]}" "$bin/initdb" --no-sync --auth=trust --username=sweep --encoding=UTF8 \
        --locale=C "$d" >/dev/null)
    spawn postgres "${as[@]}" "$bin/postgres" -D "$d" -h 127.0.0.1 -p $((PORT + 10)) -k '' -F
    echo "export TESTBED_POSTGRES=postgresql://sweep@127.0.0.1:$((PORT + 10))" >>"$DIR/env"
    wait_for PostgreSQL "$bin/pg_isready" -h 127.0.0.1 -p $((PORT + 10))
}

# The tests that need PgBouncer start it themselves.
install_pgbouncer() { packages pgbouncer; }
