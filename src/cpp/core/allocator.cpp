#include "core/allocator.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "core/error.hpp"
#include "core/integers.hpp"
#include "core/platform.hpp"
#include "core/poison.hpp"
#include "core/spill.hpp"
#include "core/system_calls.hpp"

namespace nbla::core {
namespace {

// Fresh pages cost a fault and a clearing each, which takes as long as most kernels that fill them. So freed
// blocks are kept, as long as the live and the cached together stay near the most that were ever live.
//
// A program that needs one size in one part of its step and another size later would lose each block just
// before it wants it again. Each such loss widens the margin, up to as much again as the peak.
class BlockCache {
 public:
  Block allocate(size_t bytes) {
    const std::lock_guard lock(mutex);
    // Sixteen sizes to each power of two, so that near sizes share blocks.
    bytes = round_up(bytes, std::clamp<size_t>(std::bit_floor(bytes) / 16, 16 << 10, 2 << 20));
    Block block = reuse(bytes);
    if (!block.memory) block = map(bytes);
    use.live += block.bytes;
    use.peak = std::max(use.peak, use.live);
    return block;
  }

  void free(Block block) {
    const std::lock_guard lock(mutex);
    use.live -= block.bytes;
    use.cached += block.bytes;
    shelves_[block.bytes].push_back({block.memory, ++clock_});
  }

  // Unmaps the blocks that have waited longest until at most `bytes` are cached.
  void shrink_to(int64_t bytes) {
    while (use.cached > std::max<int64_t>(bytes, 0)) {
      std::erase_if(shelves_, [](const auto& shelf) { return shelf.second.empty(); });
      auto& [size, shelf] =
          *std::ranges::min_element(shelves_, {}, [](const auto& s) { return s.second[0].freed_at; });
      unpoison(shelf[0].memory, size);
      unmap_pages(shelf[0].memory, size);
      shelf.erase(shelf.begin());
      use.cached -= size;
      ++evictions_[size];
    }
  }

  void reset() {
    shrink_to(0);
    use.peak = use.live;
    evictions_.clear();
    regretted_ = 0;
  }

  std::mutex mutex;
  MemoryUse use{};

 private:
  struct Cached {
    void* memory;
    uint64_t freed_at;
  };

  // The block freed last is the likeliest to be in the processor's caches.
  Block reuse(size_t bytes) {
    const size_t largest = bytes + bytes / 4;
    for (auto it = shelves_.lower_bound(bytes); it != shelves_.end() && it->first <= largest; ++it) {
      auto& [size, shelf] = *it;
      if (shelf.empty()) continue;
      const Block block{shelf.back().memory, size};
      shelf.pop_back();
      use.cached -= size;
      return block;
    }
    return {};
  }

  Block map(size_t bytes) {
    const int64_t live = use.live + bytes, peak = std::max(use.peak, live);
    if (const auto evicted = evictions_.find(bytes); evicted != evictions_.end() && evicted->second > 0) {
      --evicted->second;
      regretted_ += bytes;
    }
    shrink_to(peak + std::min(peak / 8 + regretted_, peak) + (4 << 20) - live);
    trim_heap_before(peak);
    void* memory = map_pages(bytes);
    if (!memory) {
      shrink_to(0);
      memory = map_pages(bytes);
    }
    if (!memory) fail(Exception::Kind::memory, "cannot allocate {} bytes; {} are in use", bytes, use.live);
    return {memory, bytes};
  }

  // glibc keeps up to 64 MB of what NumPy has freed, as in making the weights, and no block can use that. It
  // goes whenever the peak has risen markedly, so never once the program's steps repeat.
  void trim_heap_before(int64_t peak) {
    constexpr int64_t least_rise = 16 << 20;
    if (peak - trimmed_at_ < std::max(least_rise, trimmed_at_ / 4)) return;
    trimmed_at_ = peak;
    release_free_heap();
  }

  std::map<size_t, std::vector<Cached>> shelves_;  // by size, oldest first
  std::map<size_t, int64_t> evictions_;            // by size
  int64_t regretted_ = 0;
  int64_t trimmed_at_ = 0;  // the peak at that time
  uint64_t clock_ = 0;
};

// Never destroyed, since arrays may outlive static destructors.
BlockCache& cache() {
  static BlockCache* const instance = new BlockCache;
  return *instance;
}

// A child must not inherit the lock from a thread that it does not have.
void lock_cache() { cache().mutex.lock(); }
void unlock_cache() { cache().mutex.unlock(); }
[[maybe_unused]] const bool cache_survives_fork = on_fork(lock_cache, unlock_cache, unlock_cache);

}  // namespace

Block allocate_block(size_t bytes) {
  const Block block = cache().allocate(bytes);
  poison(block.memory, block.bytes);
  unpoison(block.memory, bytes);
  return block;
}

void discount_live_bytes(size_t bytes) {
  const std::lock_guard lock(cache().mutex);
  cache().use.live -= bytes;
}

void free_block(Block block) {
  if (const size_t spilled = forget_spilled(block.memory)) {
    unpoison(block.memory, block.bytes);
    unmap_pages(block.memory, block.bytes);
    return discount_live_bytes(block.bytes - spilled);
  }
  poison(block.memory, block.bytes);
  cache().free(block);
}

void clear_memory_cache() {
  const std::lock_guard lock(cache().mutex);
  cache().reset();
}

MemoryUse memory_use() {
  const std::lock_guard lock(cache().mutex);
  return cache().use;
}

}  // namespace nbla::core
