# shellcheck shell=bash
# What the scripts for Windows share: Wine, and Python for Windows.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
command -v micromamba >/dev/null || fail "Python for Windows comes from conda-forge, so this needs micromamba on the PATH"
need_packages wine wine64 ccache

# Python brings Microsoft's C runtime, which is used in place of Wine's. The locale is that of file names.
export WINEPREFIX=$work/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b" LANG=C.UTF-8
mkdir -p "$work/windows"
[[ -d $WINEPREFIX ]] || wine winecfg -v win10

# windows_python 3.11: its folder.
windows_python() {
  local folder=$work/windows/python-$1
  [[ -e $folder/python.exe ]] ||
    micromamba create --quiet --yes --prefix "$folder" --platform win-64 --channel conda-forge "python=$1" >&2
  echo "$folder"
}
