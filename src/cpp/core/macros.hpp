#pragma once

// For functions that code built for a wider instruction set may call. Were such a function left out
// of line, the linker would keep one copy of it, and that might be the AVX-512 one.
#define NBLA_INLINE __attribute__((always_inline)) inline

// Follows the parameters of a lambda that must be inlined for its captures to stay in registers.
#define NBLA_INLINE_LAMBDA __attribute__((always_inline))
