#pragma once

// For functions that code built for a wider instruction set may call. Were such a function left out
// of line, the linker would keep one copy of it, and that might be the AVX-512 one.
#define NBLA_INLINE __attribute__((always_inline)) inline
