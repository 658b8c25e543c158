# Sourced by the other scripts. Makes a virtual environment with opcfg, and names it in $venv.
# MXNET picks the release: 2.0.0b1 (the default) or 1.9.1. PYTHON picks the interpreter.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

fail() {
    echo "opcfg: $*" >&2
    exit 2
}

find_python() {
    local suits='import ensurepip, sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))'
    local candidates=(python3 python3.12 python3.11 python3.10 python)
    candidates+=("${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.1[012]*/bin/python)
    [ -z "${PYTHON:-}" ] || candidates=("$PYTHON")
    for candidate in "${candidates[@]}"; do
        if "$candidate" -c "$suits" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    fail "needs Python 3.10, 3.11 or 3.12 with its venv module (Debian: python3-venv)." \
        "Install one, or set PYTHON to its path."
}

# Linux on Arm has a wheel only for 1.9.1.
[ "$(uname -m)" = aarch64 ] && default=1.9.1 || default=2.0.0b1
release=${MXNET:-$default}
case $release in
    2.0.0b1 | 1.9.1) ;;
    *) fail "MXNET must be 2.0.0b1 or 1.9.1, not '$release'." ;;
esac

venv=$root/.venv-$release
if ! cmp -s "$root/setup.cfg" "$venv/installed.cfg"; then
    python=$(find_python) || exit
    echo "Installing opcfg and MXNet $release in $venv" >&2
    "$python" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --editable "$root[dev]" "mxnet==$release" >&2
    cp "$root/setup.cfg" "$venv/installed.cfg"
fi
