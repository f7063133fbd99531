#!/usr/bin/env bash
# Cross-compiles for AArch64, and runs the tests of the kernels and ops on Debian's arm64 Python under QEMU.
source "$(dirname "$0")/common.sh"
need_packages g++ g++-aarch64-linux-gnu qemu-user ccache
need_tools

folder=$work/aarch64
system=$folder/system

# Unpacks arm64 packages into a folder. apt keeps its state there too, so the host's own stays as it is.
unpack_system() {
  local state=$folder/apt package
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state")
  mkdir -p "$state"/{lists,archives}/partial "$system"
  touch "$state/status"
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$system"; done
  [[ -e $system/lib ]] || ln -s usr/lib "$system/lib"
  rm -r "$state"
}

if [[ ! -e $folder/ready ]]; then
  say "An arm64 Python"
  unpack_system
  # The first generation of 64-bit cores, so that nothing newer slips in.
  write_launcher "$folder/emulate" qemu-aarch64 -cpu cortex-a53 -L "$system"
  write_launcher "$folder/python" "$folder/emulate" "$system/usr/bin/python3"
  version=$("$folder/python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
  python -m pip install --quiet --upgrade --target "$folder/libraries" --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
    numpy scipy pytest onnx pillow chardet
  touch "$folder/ready"
fi

say "AArch64"
headers=$(echo "$system"/usr/include/python3.*)
build_package aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $system/usr/include" \
  -DCMAKE_CROSSCOMPILING_EMULATOR="$folder/emulate" -DPython_EXECUTABLE="$folder/python" \
  -DPython_INCLUDE_DIR="$headers" -DNBLA_CYTHON="$tools/cython"
PYTHONPATH=$folder/site:$folder/libraries run_tests "$folder/python" "${kernel_tests[@]}" ops

say "A core with the dot products for bytes and bfloat16"
write_launcher "$folder/newest-python" qemu-aarch64 -cpu max -L "$system" "$system/usr/bin/python3"
PYTHONPATH=$folder/site:$folder/libraries run_tests "$folder/newest-python" \
  planner/test_{int8_kernels,int8_spans,bfloat16_products}.py

run_on_other_machine "$folder/site/nbla/bin/nbla-runner" "$folder/emulate"
