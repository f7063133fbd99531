// Kernels that only move elements see them as words, and several neighbours as one wider word.
#pragma once

#include <bit>
#include <cstdint>

namespace nbla::cuda {

// The most that a thread loads or stores at once.
struct alignas(16) WidestWord {
  uint64_t halves[2];
};

// The size of the widest word that divides all the addresses and byte counts which were or-ed into `bits`.
inline int64_t widest_word(uint64_t bits) {
  return int64_t{1} << std::countr_zero(bits | sizeof(WidestWord));
}

inline uint64_t address_of(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }

// Calls f(Word{}) with a type of `bytes` bytes.
template <class F>
void visit_word(int64_t bytes, const F& f) {
  switch (bytes) {
    case 1: return f(uint8_t{});
    case 2: return f(uint16_t{});
    case 4: return f(uint32_t{});
    case 8: return f(uint64_t{});
    default: return f(WidestWord{});
  }
}

}  // namespace nbla::cuda
