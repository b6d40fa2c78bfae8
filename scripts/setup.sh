# Sourced by the other scripts. It installs what building milterd needs, and never touches a mail server.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$CHECKOUT/.venv
# The distribution's Python is built with optimisations that a plain source build lacks.
PYTHON=${PYTHON:-/usr/bin/python3}

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# install_packages PACKAGE...: install those that are missing.
install_packages() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq)
    for package; do
        [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    command -v apt-get >/dev/null || fail "this needs Debian or Ubuntu; see docs/install.md for other systems"
    if ((EUID)); then
        command -v sudo >/dev/null || fail "packages are missing; as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    echo "Installing ${missing[*]}" >&2
    # One unreachable source fails the update, though the others may have all that we need.
    "${apt[@]}" update >&2 || true
    "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}" >&2 ||
        fail "could not install ${missing[*]}; mend what apt-get reported, and run this again"
}

# pymilter has no wheels, so it is compiled.
install_build_tools() {
    install_packages gcc libc6-dev libmilter-dev python3-dev python3-venv
    "$PYTHON" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' ||
        fail "$PYTHON is not Python 3.11 to 3.14; use Debian 12 or 13, or set PYTHON to one that is"
}

# make_venv [EXTRA]...: install the checkout, editable, into .venv. It does nothing until pyproject.toml changes.
make_venv() {
    local extra wanted
    install_build_tools
    wanted="$CHECKOUT $(cksum <"$CHECKOUT/pyproject.toml")"
    "$VENV/bin/python" -c 'import pip' 2>/dev/null || "$PYTHON" -m venv --clear "$VENV"
    for extra in "${@:-}"; do
        [[ $(cat "$VENV/installed-$extra" 2>/dev/null) != "$wanted" ]] || continue
        echo "Installing milterd${extra:+[$extra]} into $VENV" >&2
        "$VENV/bin/python" -m pip install --quiet --use-pep517 --editable "$CHECKOUT${extra:+[$extra]}" >&2 ||
            fail "could not install the Python packages; mend what pip reported, and run this again"
        echo "$wanted" >"$VENV/installed-$extra"
    done
}
