# shellcheck shell=bash
# What the release checks share. They work in build/release/, and install what they need from Debian and pip.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scripts=$root/build_tools/release
work=$root/build/release
tools=$work/tools/bin
mkdir -p "$work"
cd "$work"

unset PYTHONPATH
export PIP_NO_COMPILE=0  # pip reads this as "compile = false". Most of what is installed is never imported.
export CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}

# The tests of the code that differs from one processor or compiler to the next.
# shellcheck disable=SC2034
kernel_tests=(test_{gemm_kernels,convolution_kernels,vector_math,formula_edges,solvers}.py graph/test_half.py)

say() { printf '\n== %s\n' "$*"; }

fail() {
  echo "error: $*" >&2
  exit 1
}

# one_at_a_time NAME COMMAND...: checks that run at once take turns with what they share.
one_at_a_time() {
  local lock
  exec {lock}>"$work/$1.lock"
  flock "$lock"
  "${@:2}"
  flock --unlock "$lock"
}

need_packages() { one_at_a_time packages install_packages "$@"; }

install_packages() {
  local name missing=() as_root=()
  for name; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# requirements [--oldest] [GROUP...]
requirements() { "$tools/python" "$root/build_tools/requirements.py" "$@"; }

# need_tools [GROUP...]: one environment holds CMake, Cython and whatever else a check names.
# shellcheck disable=SC2120
need_tools() {
  one_at_a_time tools install_tools "$@"
  PATH=$tools:$PATH
}

install_tools() {
  if [[ ! -e $tools/../ready ]]; then
    "${PYTHON:-python3}" -m venv "$tools/.."
    "$tools/python" -m pip install --quiet --upgrade pip 'tomli; python_version < "3.11"'
    touch "$tools/../ready"
  fi
  requirements "$@" | install_into "$tools/.." -r /dev/stdin
}

# find_python 3.12: its path. If neither the PATH nor pyenv has it, uv downloads it.
find_python() {
  local candidate
  for candidate in "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
    "$candidate" -c 'import sys; print(sys.executable)' 2>/dev/null && return
  done
  install_into "$tools/.." uv
  export UV_PYTHON_INSTALL_DIR=$work/pythons
  uv python install --quiet --no-bin "$1" && uv python find "$1"
}

# new_environment FOLDER VERSION
new_environment() {
  local python
  python=$(find_python "$2")
  "$python" -m venv --clear --without-pip "$1"
}

# install_into ENVIRONMENT PIP_ARGUMENT...
install_into() { "$tools/python" -m pip --python "$1/bin/python" install --quiet "${@:2}"; }

# use_installed ENVIRONMENT: runs the main job there, from an empty folder.
use_installed() {
  install_into "$1" scikit-learn
  "$1/bin/python" "$scripts/use_installed.py"
}

# Sets `sdist` to a source distribution of the working tree.
make_sdist() {
  rm -rf "$work/sdist"
  python -m build --quiet --sdist --no-isolation --outdir "$work/sdist" "$root"
  rm -rf "$root/nbla.egg-info"
  # shellcheck disable=SC2034
  sdist=$(echo "$work"/sdist/*.tar.gz)
}

# build_package NAME CMAKE_OPTION...: lays the Python packages out in NAME/site, or in that of $package_folder. It
# builds beside build/, as setup.py does, so that ccache serves all of them.
build_package() {
  local folder=${package_folder:-$work/$1} build=$root/build-$1
  cmake -S "$root" -B "$build" -G Ninja -DNBLA_PYTHON=ON -DNBLA_WERROR=ON -DNBLA_UTILS=OFF \
    -DPython_EXECUTABLE="$tools/python" "${@:2}"
  cmake --build "$build" -- -k 0
  rm -rf "$folder/site"
  mkdir -p "$folder/site"
  cp -R "$root"/python/nnabla{,_ext} "$folder/site"
  (cd "$root" && find nbla \( -name '*.py' -o -name '*.proto' -o -name '*.txt' \) -exec cp --parents -t "$folder/site" {} +)
  cmake --install "$build" --component python --prefix "$folder/site" >/dev/null
}

# run_tests PYTHON TEST...: TEST is a path under tests/. The variable TESTS replaces that list.
run_tests() {
  local tests=("${@:2}") options
  [[ -z ${TESTS:-} ]] || read -ra tests <<<"$TESTS"
  read -ra options <<<"${PYTEST_ARGS:-}"
  "$1" -m pytest -q -p no:cacheprovider "${options[@]}" "${tests[@]/#/$root/tests/}"
}

# run_on_other_machine RUNNER LAUNCHER: programs that this machine's nbla compiles with that runner must be right.
run_on_other_machine() {
  NBLA_TEST_RUNNER=$1 NBLA_TEST_LAUNCHER=$2 make -C "$root" test PYTEST_ARGS=tests/deploy/test_other_machines.py
}

# write_launcher FILE COMMAND...: a program that runs the command with its own arguments added.
write_launcher() {
  printf '#!/usr/bin/env bash\nexec %s "$@"\n' "$(printf '%q ' "${@:2}")" >"$1"
  chmod +x "$1"
}
