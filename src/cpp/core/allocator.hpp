// Memory for arrays, with a bounded cache of large blocks.
#pragma once

#include <cstddef>
#include <cstdint>

namespace nbla::core {

constexpr size_t memory_alignment = 64;

// Smaller requests are left to malloc, which caches them well.
constexpr size_t least_cached_block = size_t{64} << 10;

struct Block {
  void* memory = nullptr;
  size_t bytes = 0;
};

// Whole pages, at least `bytes` of them. Raises MemoryError.
Block allocate_block(size_t bytes);
void free_block(Block block);

// Gives every cached block back to the system.
void clear_memory_cache();

struct MemoryUse {
  int64_t live, cached, peak;  // bytes, in large blocks
};
MemoryUse memory_use();

}  // namespace nbla::core
