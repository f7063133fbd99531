# shellcheck shell=bash
# What the scripts for Windows share: Wine, and Python for Windows.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
command -v micromamba >/dev/null || fail "Python for Windows comes from conda-forge, so this needs micromamba on the PATH"
need_packages wine wine64 ccache

# Python brings Microsoft's C and C++ runtimes. They are used in place of Wine's, on which ONNX Runtime crashes.
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b"
export WINEPREFIX=$work/windows/wine WINEDEBUG=-all LANG=C.UTF-8  # The locale is that of file names.
mkdir -p "$work/windows"
[[ -d $WINEPREFIX ]] || wine winecfg -v win10

# windows_python 3.11: its folder.
windows_python() {
  local folder=$work/windows/python-$1
  [[ -e $folder/python.exe ]] ||
    micromamba create --quiet --yes --prefix "$folder" --platform win-64 --channel conda-forge "python=$1" >&2
  echo "$folder"
}
