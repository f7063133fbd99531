name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  # Both jobs run as root on Debian, where the scripts install what they need.
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm
      options: --privileged # The tests of several hosts make network namespaces.
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  release-check:
    if: github.event_name == 'workflow_dispatch' || startsWith(github.ref, 'refs/tags/')
    runs-on: ubuntu-latest
    timeout-minutes: 180
    container:
      image: python:3.11-bookworm
      options: --privileged # ThreadSanitizer turns off address randomisation.
    strategy:
      fail-fast: false
      matrix:
        targets:
          - check-configuration check-wheels check-sources check-versions check-without-python check-old-cpus
          - check-clang check-other-systems
          - check-aarch64
          - check-windows
          - sanitize check-fuzz
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - if: matrix.targets == 'check-windows'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make ${{ matrix.targets }}

  wheels:
    if: github.event_name == 'workflow_dispatch' || startsWith(github.ref, 'refs/tags/')
    runs-on: ${{ matrix.system }}
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install cibuildwheel
      - run: python -m cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.system }}
          path: wheelhouse/*.whl
