#!/usr/bin/env bash
# Compiles the sources that have code for Windows alone. Nothing is linked or run.
source "$(dirname "$0")/common.sh"
need_tools zig

grep -rlZ --include='*.cpp' 'if defined(_WIN32)' "$root/src/cpp" |
  xargs -0 -t -n 1 python -m ziglang c++ --target=x86_64-windows-gnu -std=gnu++20 -Wall -Wextra -Werror \
    -c -o "$work/windows-source.obj" -I"$root/src/cpp"
