#!/usr/bin/env bash
# Compiles the core against macOS's headers, which Zig's Clang brings. Nothing is linked or run.
source "$(dirname "$0")/common.sh"
need_packages g++
need_tools zig

generated=$work/other-systems/generated
cmake -S "$root" -B other-systems -G Ninja -DNBLA_UTILS=OFF
cmake --build other-systems --target generate

# compile_for TARGET FILE...
compile_for() {
  say "$1: $(($# - 1)) files"
  printf '%s\0' "${@:2}" | ZIG_GLOBAL_CACHE_DIR=$work/other-systems/cache xargs -0 -n 1 -P "$CMAKE_BUILD_PARALLEL_LEVEL" \
    python -m ziglang c++ -target "$1" -std=gnu++20 -Wall -Wextra -Werror -Wno-unused-command-line-argument \
    -O0 -g0 -fno-sanitize=all -c -o "$work/other-systems/last.o" \
    -D_REENTRANT -includefloat.h -DNBLA_ISA=baseline -I"$root/src/cpp" -I"$root/include" -I"$generated"
}

cd "$root/src/cpp"
compile_for x86_64-macos.13.3 core/{platform,processor,half_conversion}.cpp
mapfile -t sources < <(find core kernels ops graph exec solvers io model formats runtime api cli/runner -name '*.cpp')
compile_for aarch64-macos.13.3 "${sources[@]}"
