#pragma once

// NBLA_INLINE is for functions that code built for a wider instruction set, or for a GPU, may call. Were such
// a function left out of line, the linker would keep one copy of it, and that might be the AVX-512 one.
// NBLA_DEVICE marks the body of a GPU's kernel, and the functions that only such a body calls.
#if defined(__CUDACC__)
#define NBLA_INLINE __host__ __device__ __forceinline__
#define NBLA_DEVICE __device__
#else
#define NBLA_INLINE __attribute__((always_inline)) inline
#define NBLA_DEVICE
#endif

// Follows the parameters of a lambda that must be inlined for its captures to stay in registers.
#define NBLA_INLINE_LAMBDA __attribute__((always_inline))
