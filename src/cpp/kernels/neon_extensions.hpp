// Instructions that only some AArch64 cores have, written by their encodings. An assembler takes their names
// only for a later architecture, and the compiler would then be free to use that everywhere.
#pragma once

#include "kernels/vec.hpp"

#if defined(__aarch64__)

// nbla_v0 = 0, nbla_v1 = 1, and so on: the number of each register, by its name.
asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set nbla_v\\n, \\n\n"
    ".endr");

namespace nbla::kernels::NBLA_ISA {

#define NBLA_NEON_INSTRUCTION(opcode) ".inst " #opcode " + nbla_%0 + (nbla_%1 << 5) + (nbla_%2 << 16)"

// Adds to each lane of `sum` the four products of that lane's signed bytes with those of `word`. Needs
// asimddp.
NBLA_INLINE void sdot(Ints& sum, Ints bytes, int32_t word) {
  asm(NBLA_NEON_INSTRUCTION(0x4f80e000) : "+w"(sum) : "w"(bytes), "w"(word));
}

// The same for the lanes of two vectors, of which the first is unsigned. Needs i8mm.
NBLA_INLINE void usdot(Ints& sum, Ints unsigned_bytes, Ints signed_bytes) {
  asm(NBLA_NEON_INSTRUCTION(0x4e809c00) : "+w"(sum) : "w"(unsigned_bytes), "w"(signed_bytes));
}

// Adds to each lane of `sum` the two products of that lane's bfloat16 with those of `pair`. Needs bf16.
NBLA_INLINE void bfdot(Floats& sum, Bits pairs, uint32_t pair) {
  asm(NBLA_NEON_INSTRUCTION(0x4f40f000) : "+w"(sum) : "w"(pairs), "w"(pair));
}

}  // namespace nbla::kernels::NBLA_ISA

#endif
