#!/usr/bin/env bash
# The tests under AddressSanitizer and UBSan, and those with threads under ThreadSanitizer. The argument chooses
# `address` or `thread`.
source "$(dirname "$0")/sanitizers.sh"

if [[ ${1:-} != thread ]]; then
  say "AddressSanitizer and UBSan"
  build_sanitized address asan -DNBLA_UTILS=ON
  # Left out are the tests that start compilers or MPI, and those that measure or limit the process's memory.
  PYTEST_ADDOPTS="--capture=sys -m 'not measures_memory' --ignore=$root/tests/cli/test_train_on_ranks.py" \
    run_tests "$python" "${kernel_tests[@]}" ops graph planner faults python files modules data onnx cli \
    deploy/test_{save,format,internal_ops,state,float16_cache,precision}.py
  "$python" "$root/tests/faults/awkward_calls.py" --seed 1 --calls 200
fi

if [[ ${1:-} != address ]]; then
  say "ThreadSanitizer"
  build_sanitized thread tsan
  PYTEST_ADDOPTS=--capture=sys NBLA_NUM_THREADS=4 run_tests "$python" faults/test_threads.py planner/test_pairs.py \
    planner/test_against_interpreter.py::test_the_number_of_threads_changes_no_bit
fi
