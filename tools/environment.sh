# Sourced by the other scripts. Makes a virtual environment with opcfg, and names it in $venv.
# MXNET picks the build: a release (2.0.0b1 by default), another distribution, or a wheel.
# PYTHON picks the interpreter.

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
    1.[7-9].* | 2.0.0*) requirement=mxnet==$release ;;
    mxnet[-_]* | *.whl) requirement=$release ;;
    *)
        fail "MXNET must be a release from 1.7 to 2.0.0 (1.8.0.post0), another distribution" \
            "(mxnet-native, mxnet-native==1.7.0) or the path of a wheel, not '$release'."
        ;;
esac

# All but MXNet: a distribution of another name must not get `mxnet` installed over it.
other_requirements() {
    "$venv/bin/python" - "$root/setup.cfg" <<'END'
import configparser, sys

setup = configparser.ConfigParser()
setup.read(sys.argv[1])
listed = setup["options"]["install_requires"] + setup["options.extras_require"]["dev"]
print(*(line for line in listed.splitlines() if not line.startswith("mxnet")), sep="\n")
END
}

# A wheel may be built again under the same name.
installed_from() {
    cat "$root/setup.cfg"
    [[ $release != *.whl ]] || cksum <"$release"
}

[[ $release != *.whl || -f $release ]] || fail "MXNET names no file: $release"
venv=$root/.venv-$(basename "$release" .whl)
if ! installed_from | cmp -s - "$venv/installed.cfg"; then
    python=$(find_python) || exit
    echo "Installing opcfg and MXNet $release in $venv" >&2
    "$python" -m venv "$venv"
    install=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
    [[ $release != *.whl ]] || "${install[@]}" --no-deps --force-reinstall "$release" >&2
    "${install[@]}" --requirement <(other_requirements) "$requirement" >&2 ||
        fail "pip could not install $requirement."
    "${install[@]}" --no-deps --editable "$root" >&2
    installed_from >"$venv/installed.cfg"
fi
