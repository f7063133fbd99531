#include "core/threads/scratch.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <vector>

#include "core/poison.hpp"

namespace nbla::core {
namespace {

struct ScratchBlock {
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, std::align_val_t{64}); }
  };

  void grow(size_t size) {
    *this = {};
    memory.reset(::operator new(size, std::align_val_t{64}));
    bytes = size;
  }

  std::unique_ptr<void, Free> memory;
  size_t bytes = 0;
};

// One block for each level of nesting.
struct ScratchStack {
  std::vector<ScratchBlock> blocks;
  size_t depth = 0;
};
thread_local ScratchStack scratch_stack;

// The most that any thread has needed at each level, if that is no more than a cache's worth.
constexpr size_t most_foreseen_scratch = 8 << 20;
std::atomic<size_t> foreseen_scratch[8];

}  // namespace

void foresee_scratch() try {
  std::vector<ScratchBlock>& blocks = scratch_stack.blocks;
  blocks.resize(std::max(blocks.size(), std::size(foreseen_scratch)));
  for (size_t level = 0; level < std::size(foreseen_scratch); ++level) {
    const size_t bytes = foreseen_scratch[level].load(std::memory_order_relaxed);
    if (blocks[level].bytes < bytes) blocks[level].grow(bytes);
  }
} catch (const std::bad_alloc&) {
  // A task that does need the memory will report this.
}

Scratch::Scratch(size_t bytes) {
  ScratchStack& stack = scratch_stack;
  if (stack.depth == stack.blocks.size()) stack.blocks.emplace_back();
  ScratchBlock& block = stack.blocks[stack.depth];
  const size_t asked = bytes;
  bytes = std::max<size_t>(bytes, 1);  // Kernels add offsets to an empty block too, so it must not be null.
  if (block.bytes < bytes) {
    if (stack.depth < std::size(foreseen_scratch) && bytes <= most_foreseen_scratch) {
      std::atomic<size_t>& foreseen = foreseen_scratch[stack.depth];
      size_t known = foreseen;
      while (known < bytes && !foreseen.compare_exchange_weak(known, bytes)) continue;
      bytes = std::max(known, bytes);
    }
    block.grow(bytes);
  }
  memory_ = block.memory.get();
  poison(memory_, block.bytes);
  unpoison(memory_, asked);
  ++stack.depth;
}

Scratch::~Scratch() { --scratch_stack.depth; }

}  // namespace nbla::core
