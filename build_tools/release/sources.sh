#!/usr/bin/env bash
# pip builds and installs the sdist, and then the last commit from git, with no options.
source "$(dirname "$0")/common.sh"
need_packages g++ git ccache
need_tools release
make_sdist

for source in "$sdist" "git+file://$root"; do
  say "pip install $source"
  python -m venv --clear --without-pip "$work/sources"
  install_into "$work/sources" --no-cache-dir "$source"
  use_installed "$work/sources"
done
