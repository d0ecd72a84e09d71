#!/usr/bin/env bash
# Runs Python for 64-bit Arm under qemu, on Debian 12 for x86-64: arm_python.sh FOLDER [PYTHON'S ARGUMENTS...]
# The first run unpacks it into the folder, with NumPy and Numba. Nothing is installed on the system.
set -euo pipefail
folder=$(realpath -m "$1")
shift

apt_in_folder() {
    apt-get -qq -o Dir::State="$folder/apt" -o Dir::State::status="$folder/apt/status" -o Dir::Cache="$folder/apt" \
        -o APT::Architecture=arm64 -o APT::Architectures=arm64,amd64 -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" "$@"
}

if [ ! -e "$folder/ready" ]; then
    mkdir -p "$folder"/apt/{lists,archives}/partial
    touch "$folder/apt/status"
    apt_in_folder update
    apt_in_folder install --yes --download-only --no-install-recommends python3.11 libstdc++6
    (cd "$folder/apt/archives" && apt_in_folder download qemu-user-static:amd64)
    find "$folder/apt/archives" -name '*.deb' -exec dpkg --extract {} "$folder/root" \;
    python3 -m pip install --quiet --target "$folder/packages" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba pytest
    touch "$folder/ready"
fi >&2

export PYTHONHOME=$folder/root/usr PYTHONPATH=$folder/packages${PYTHONPATH:+:$PYTHONPATH}
exec "$PYTHONHOME/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$folder/root" "$PYTHONHOME/bin/python3.11" "$@"
