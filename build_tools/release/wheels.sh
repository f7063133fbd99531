#!/usr/bin/env bash
# A wheel for each Python, built from the sdist as cibuildwheel would: repaired, weighed, installed and used.
# The arguments choose the Pythons.
source "$(dirname "$0")/common.sh"
need_packages g++ ccache
need_tools release
make_sdist

most_bytes=15000000
versions=("$@")
((${#versions[@]})) || versions=(3.10 3.11 3.12 3.13)

check_types() {
  install_into "$1" mypy
  "$1/bin/python" -m mypy --strict --config-file= "$scripts/use_types.py"
}

# pip must take a package that requires nnabla without looking for nnabla in an index.
check_stand_in() {
  rm -rf stand_in dependent
  cp -R "$root/python/stand_in" .
  mkdir dependent
  printf '[project]\nname = "dependent"\nversion = "1"\ndependencies = ["nnabla==1.39.0"]\n' \
    >dependent/pyproject.toml
  python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir dependent ./dependent
  install_into "$1" ./stand_in
  install_into "$1" --no-index dependent/*.whl
  python -m pip --python "$1/bin/python" check
  "$1/bin/python" -c 'import imageio, nbla, nnabla, scipy, six, yaml; assert nnabla is nbla'
}

for version in "${versions[@]}"; do
  say "The wheel for Python $version"
  folder=$work/wheels/$version
  rm -rf "$folder"
  new_environment "$folder/env" "$version"
  CMAKE_ARGS="-DNBLA_UTILS=OFF -DNBLA_WERROR=ON" python -m pip --python "$folder/env/bin/python" \
    wheel --quiet --no-deps --no-cache-dir --wheel-dir "$folder/raw" "$sdist"
  auditwheel repair --wheel-dir "$folder" "$folder"/raw/*.whl 2>"$folder/auditwheel.log" ||
    fail "$(cat "$folder/auditwheel.log")"
  wheel=$(echo "$folder"/*.whl)
  bytes=$(stat -c %s "$wheel")
  echo "$(basename "$wheel"): $bytes bytes"
  ((bytes <= most_bytes)) || fail "the wheel is larger than $most_bytes bytes"
  install_into "$folder/env" "$wheel"
  use_installed "$folder/env"
done

say "Types, and a package that requires nnabla, on Python $version"
check_types "$folder/env"
check_stand_in "$folder/env"
