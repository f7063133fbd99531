#!/usr/bin/env bash
# The tests of the Python side at both ends of what pyproject.toml allows: the oldest Python with the oldest
# build tools and libraries, NumPy 1.26 among them, and the newest of all. The argument chooses an end.
source "$(dirname "$0")/common.sh"
need_packages g++ ccache
need_tools release
make_sdist

extras=(audio graphviz nnb onnx plot safetensors tensorboard)
tests=(graph python faults files modules data onnx/test_{load,export}.py)

# check NAME PYTHON [--oldest]
check() {
  say "The $1 versions, on Python $2"
  local environment=$work/versions/$1
  new_environment "$environment" "$2"
  requirements "${@:3}" "${extras[@]}" | install_into "$environment" -r /dev/stdin pytest onnxruntime scikit-learn
  PATH=$environment/bin:$PATH CMAKE_ARGS=-DNBLA_UTILS=OFF \
    install_into "$environment" --no-build-isolation --no-cache-dir "$sdist"
  "$tools/python" -m pip --python "$environment/bin/python" list --format freeze | xargs
  run_tests "$environment/bin/python" "${tests[@]}"
}

[[ ${1:-} == newest ]] || check oldest 3.10 --oldest
[[ ${1:-} == oldest ]] || check newest 3.13
