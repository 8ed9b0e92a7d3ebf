#!/bin/sh
# What `make install` runs: sh install.sh PYTHON PREFIX
#
# Agents' hooks call telar before every tool, and block it if telar is missing. So the one that is
# installed must work until the very moment when the new one does. A virtual environment cannot be
# moved, since its scripts hold its path: each is built in a folder of its own, and only the link
# PREFIX/bin/telar changes.
set -eu

python=$1
case $2 in
    /*) prefix=$2 ;;
    *) prefix=$PWD/$2 ;;
esac
link=$prefix/bin/telar
builds=$prefix/lib/telar-cli
build=$builds/build-$(date +%Y%m%d-%H%M%S)-$$

check_python() {
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        return
    fi
    found=$("$python" --version 2>&1) || found="not there, or does not run"
    echo "telar needs Python 3.11 or newer, and $python is $found. Nothing was changed." >&2
    echo "Name a newer one, as in: make install PYTHON=python3.13" >&2
    exit 1
}

# An older wheel is better than a newer source archive, which would need a compiler.
pip_install() {
    "$build/bin/pip" install --quiet --disable-pip-version-check --prefer-binary "$@"
}

make_build() {
    "$python" -m venv "$build"
    pip_install .
    if ! pip_install --only-binary pygraphviz '.[graph]' 2>/dev/null; then
        echo "No wheel of pygraphviz could be had, so the board will show its graph as text."
    fi
    "$build/bin/telar" --version >/dev/null
}

# Renaming one link over another is a single step, which `ln -f` is not.
switch_to_build() {
    mkdir -p "$prefix/bin"
    ln -s "$build/bin/telar" "$link.$$"
    mv -f "$link.$$" "$link"
}

# However the script ends, what stays is the build that the link leads to.
tidy_up() {
    if [ "$(readlink "$link")" = "$build/bin/telar" ]; then
        find "$builds/" -mindepth 1 -maxdepth 1 ! -name "${build##*/}" -exec rm -rf {} +
    else
        rm -rf "$build" "$link.$$"
        rmdir "$builds" 2>/dev/null || true
        echo "The install failed. Any telar that was installed before is as it was." >&2
    fi
}

say_what_is_next() {
    case ":$PATH:" in
        *":$prefix/bin:"*)
            echo "Installed. Next: telar init"
            ;;
        *)
            echo "Installed. Next: $link init"
            echo "To call it as telar, put this in your shell profile: export PATH=\"$prefix/bin:\$PATH\""
            ;;
    esac
}

check_python
trap tidy_up EXIT
trap 'exit 1' HUP INT TERM
make_build
switch_to_build
say_what_is_next
