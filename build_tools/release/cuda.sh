#!/usr/bin/env bash
# The one command of docs/gpu.md installs the plugin, which then finds the libraries of NVIDIA's wheels.
source "$(dirname "$0")/common.sh"
command -v nvcc >/dev/null || { say "The CUDA plugin is left out: there is no nvcc" && exit; }
need_packages g++ ccache
need_tools release
make_sdist

say "With the CUDA plugin"
python -m venv --clear --without-pip "$work/cuda"
NBLA_CUDA=1 CMAKE_ARGS=-DNBLA_UTILS=OFF install_into "$work/cuda" --no-cache-dir "${sdist}[cuda]"
"$work/cuda/bin/nbla" doctor | tee cuda/report
[[ $(grep -c ", from $work/cuda/" cuda/report) == 4 ]] || fail "the wheels' libraries were not found"
