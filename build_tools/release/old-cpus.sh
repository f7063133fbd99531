#!/usr/bin/env bash
# The x86-64 build on emulated processors without AVX and without AVX-512. Since tests do not reach every
# function, the library's machine code is searched for wide instructions too.
source "$(dirname "$0")/common.sh"
need_packages g++ binutils qemu-user ccache
need_tools test

build_package old-cpus
export PYTHONPATH=$work/old-cpus/site
unset OPENBLAS_CORETYPE  # It would make NumPy use the instructions of the real processor.

say "Wide instructions outside their kernels"
python "$scripts/find_wide_instructions.py" "$PYTHONPATH"/nbla/*.so

# emulate PROCESSOR INSTRUCTION_SET: sets `python` to one on that processor, where nbla must choose that set.
emulate() {
  say "On $1"
  python=$work/old-cpus/python-$2
  write_launcher "$python" qemu-x86_64 -cpu "$1,check=off" "$tools/python"
  [[ $("$python" -m nbla version) == *"kernels for $2" ]] || fail "nbla did not choose $2"
}

# NumPy itself needs this much.
emulate Nehalem baseline
run_tests "$python" "${kernel_tests[@]}" planner/test_passes.py

emulate Haswell avx2
PYTEST_ARGS="-k avx2" run_tests "$python" test_vector_math.py ops/test_{matmul,convolution,normalization}.py

say "A compiled model on the first x86-64 processors, which end at SSE2"
cd old-cpus
cp "$root/tests/deploy/version1.nbla" .
python -m nbla compile version1.nbla -o model
qemu-x86_64 -cpu Opteron_G1 ./model --info --bench --runs 1
