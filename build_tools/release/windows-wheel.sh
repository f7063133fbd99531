#!/usr/bin/env bash
# Builds a win_amd64 wheel into dist/ for each Python that is named, by default for 3.11. Wine runs the generator.
source "$(dirname "$0")/wine.sh"
need_tools release zig

for version in "${@:-3.11}"; do
  say "The wheel for Python $version on Windows"
  target=$(windows_python "$version")
  options=(-DNBLA_WERROR=ON -DCMAKE_CROSSCOMPILING_EMULATOR=wine -DNBLA_CYTHON="$tools/cython"
    -DPython_INCLUDE_DIR="$target/include" -DPython_LIBRARY="$target/libs/python${version/./}.lib")
  folder=$work/windows/wheel
  rm -rf "$folder" "$root"/build/lib.win-amd64*  # setuptools would pack what it left there before
  CMAKE_ARGS=${options[*]@Q} _PYTHON_HOST_PLATFORM=win-amd64 python -m pip wheel --quiet --no-deps \
    --no-build-isolation --no-cache-dir --wheel-dir "$folder" "$root"
  rm -rf "$root/nbla.egg-info"
  # It is named for the Python that ran the build.
  tag=cp${version/./}
  name=$(python -m wheel tags --remove --python-tag "$tag" --abi-tag "$tag" "$folder"/*.whl)
  mkdir -p "$root/dist"
  mv "$folder/$name" "$root/dist"
  echo "dist/$name: $(stat -c %s "$root/dist/$name") bytes"
done
