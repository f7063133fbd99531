#!/usr/bin/env bash
# Builds the wheel for Windows, installs it under Wine, and runs the demo and the tests there.
source "$(dirname "$0")/wine.sh"
need_packages binutils make g++
need_tools zig

exec </dev/null > >(cat) 2>&1  # Under Wine, Python cannot start if its output is a file.

# Later Pythons call a function that Wine 8 lacks.
version=3.11
folder=$work/windows
rm -f "$root"/dist/nbla-*-cp311-win_amd64.whl
"$scripts/windows-wheel.sh" "$version"
wheel=$(echo "$root"/dist/nbla-*-cp311-win_amd64.whl)
libraries=$folder/env/Lib/site-packages

# add_libraries PIP_ARGUMENT...: this machine's pip fetches them. It overlooks colorama, which only Windows needs.
add_libraries() {
  python -m pip install --quiet --upgrade --target "$libraries" --platform win_amd64 --python-version "$version" \
    --only-binary :all: colorama "$@"
}
needed() { requirements "$@" | grep -vE '^(setuptools|cython|cmake|ninja|ziglang)\b'; }

say "Installing it under Wine"
write_launcher "$folder/python" wine "$folder/env/Scripts/python.exe"
wine "$(windows_python "$version")/python.exe" -m venv --clear "$folder/env"
add_libraries -r <(needed) scikit-learn
"$folder/python" -m pip install --quiet --no-index "$wheel"

say "It may import only from Python and from Windows itself"
for file in "$libraries"/nbla/{_core*.pyd,nbla.dll,bin/nbla-runner.exe}; do
  imports=$(objdump --private-headers "$file" | sed -n 's/.*DLL Name: //p')
  ! grep -viE '^(kernel32|shell32|api-ms-win-[a-z0-9-]+|python311)\.dll$' <<<"$imports" ||
    fail "$file needs those DLLs"
done

say "The demo, from another folder"
"$folder/python" "$scripts/use_installed.py"

say "Programs that are compiled on Linux"
run_on_other_machine "$wheel" wine

say "The tests"
add_libraries -r <(needed examples test)
cd "$folder"
python -m ziglang cc --target=x86_64-windows-gnu -O2 -shared "$scripts/process_prng.c" -o bcryptprimitives.dll
mv bcryptprimitives.dll "$WINEPREFIX/drive_c/windows/system32"
run_tests "$folder/python" .
