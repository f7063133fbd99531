#!/usr/bin/env bash
# CMake alone builds and installs the sdist, as docs/cpp.md says, and a C++ program trains against the result.
source "$(dirname "$0")/common.sh"
need_packages g++ make ccache
need_tools release
make_sdist

rm -rf without-python
mkdir without-python
cd without-python
tar xf "$sdist" --strip-components 1

say "The library, with NBLA_PYTHON=OFF"
cmake -S . -B build -DNBLA_PYTHON=OFF -DNBLA_WERROR=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON --no-warn-unused-cli
cmake --build build
cmake --install build --prefix "$PWD/prefix"

say "A program on it"
cmake -S examples/cpp/train_classifier -B program -DCMAKE_PREFIX_PATH="$PWD/prefix"
cmake --build program
env -i program/train_classifier | tee program/output
awk 'END { exit !($NF > 0.95) }' program/output || fail "the program did not learn"
