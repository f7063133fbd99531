// Tells AddressSanitizer which of the memory that we manage ourselves is off limits. In other builds, these
// do nothing.
#pragma once

#include <cstddef>

#if defined(NBLA_POISON)
#include <sanitizer/asan_interface.h>
#endif

namespace nbla::core {

#if defined(NBLA_POISON)
constexpr bool poisons = true;
inline void poison(const void* memory, size_t bytes) { __asan_poison_memory_region(memory, bytes); }
inline void unpoison(const void* memory, size_t bytes) { __asan_unpoison_memory_region(memory, bytes); }
#else
constexpr bool poisons = false;
inline void poison(const void*, size_t) {}
inline void unpoison(const void*, size_t) {}
#endif

}  // namespace nbla::core
