# shellcheck shell=bash
# What sanitize.sh and fuzz.sh share.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
need_packages clang-19 libclang-rt-19-dev llvm-19 ccache libprotobuf-dev protobuf-compiler libhdf5-dev libzip-dev libicu-dev libpng-dev libexif-dev
need_tools test examples

runtimes=$(dirname "$(clang++-19 -print-file-name="libclang_rt.asan-$(uname -m).so")")
export LD_LIBRARY_PATH=$runtimes
# Python and its libraries leak on purpose at exit. Huge requests must become MemoryError, as they do elsewhere.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:abort_on_error=1:quarantine_size_mb=64
export UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1
export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:ignore_noninstrumented_modules=1

# build_sanitized address|thread RUNTIME CMAKE_OPTION...: sets `python` to one that runs under that sanitizer, and
# `preload` to the setting that any other program needs for it.
build_sanitized() {
  # The tests and the fuzzers share a build, and each has its own copy of the packages.
  local package_folder
  package_folder=$work/$1-$(basename "$0" .sh)
  one_at_a_time "$1" build_package "$1" -DCMAKE_CXX_COMPILER=clang++-19 -DNBLA_SANITIZE="$1" \
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath,$runtimes" "${@:3}"
  # The C++ library must be there when the sanitizer starts, or it cannot follow exceptions.
  preload="LD_PRELOAD=$runtimes/libclang_rt.$2-$(uname -m).so libstdc++.so.6"
  python=$package_folder/python
  write_launcher "$python" env PYTHONPATH="$package_folder/site:$root/tests/support" "$preload" "$tools/python"
}
