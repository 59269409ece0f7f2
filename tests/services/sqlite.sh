# shellcheck shell=bash
# SQLite 3.26, as RHEL 8 has it. Sourced by tests/testbed.

# A Python with $SQLITE_ROOT/for-python on its LD_LIBRARY_PATH uses it. One that was built for a
# newer SQLite refers to two functions that this one lacks and that we never call, so those are
# linked in as names for `abort`.
install_sqlite() {
    local root=${SQLITE_ROOT:-/opt/testbed-sqlite}
    [ ! -e "$root/for-python/libsqlite3.so.0" ] || return 0
    packages gcc libc6-dev
    micromamba create --quiet --yes --prefix "$root" --channel conda-forge --no-deps sqlite=3.26.0
    mkdir -p "$root/for-python"
    printf 'void sqlite3_%s(void) { __builtin_abort(); }\n' serialize deserialize |
        gcc -shared -fPIC -o "$root/for-python/libsqlite3.so.0" -x c - -x none \
            -Wl,--whole-archive "$root/lib/libsqlite3.a" -Wl,--no-whole-archive -lm -ldl -lpthread
}
