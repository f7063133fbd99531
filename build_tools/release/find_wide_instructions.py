"""Fail if x86-64 code that any processor may reach has an AVX instruction, or AVX2 kernels an AVX-512 one.

Usage: find_wide_instructions.py LIBRARY_OR_PROGRAM...
"""

import subprocess
import sys
from collections import Counter

# In 64-bit code, these first bytes are the VEX and EVEX prefixes and nothing else.
NEEDS = {"c4": "avx2", "c5": "avx2", "62": "avx512"}
# Parts of the names of functions that are called only after the processor has been asked. They are mangled,
# since objdump cannot demangle every lambda.
ALLOWED = {"avx2": ("4avx2", "6avx512", "15convert_vectors"), "avx512": ("6avx512",)}


def wide_functions(path: str) -> set[tuple[str, str]]:
    """Each function with wide instructions, and the instruction set that they need."""
    command = ["objdump", "--disassemble", "--insn-width=15", path]
    found, function = set(), ""
    for line in subprocess.check_output(command, text=True).splitlines():
        if line.endswith(">:"):
            function = line.partition(" ")[2]
        elif needed := NEEDS.get(line.partition("\t")[2][:2]):
            found.add((function, needed))
    return found


if __name__ == "__main__":
    functions = set().union(*map(wide_functions, sys.argv[1:]))
    counts = Counter(needed for _, needed in functions)
    print(f"{counts['avx2']} functions have AVX instructions, and {counts['avx512']} AVX-512 ones")
    leaks = [
        f"{name} needs {needed}"
        for name, needed in sorted(functions)
        if not any(part in name for part in ALLOWED[needed])
    ]
    if leaks or len(counts) < len(ALLOWED):
        sys.exit("\n".join(leaks) or "the kernels themselves were not found")
