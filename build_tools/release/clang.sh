#!/usr/bin/env bash
# Clang with libc++, the pair that macOS has. `make sanitize` covers Clang with GCC's library.
source "$(dirname "$0")/common.sh"
need_packages clang-19 libc++-19-dev libc++abi-19-dev ccache
need_tools test

say "Clang and libc++"
build_package clang -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS=-stdlib=libc++
# GCC's unwinder comes first, or libraries such as Matplotlib's would mix it with LLVM's and crash.
LD_PRELOAD=libgcc_s.so.1 PYTHONPATH=$work/clang/site \
  run_tests python "${kernel_tests[@]}" ops graph planner faults deploy/test_{save,format}.py
