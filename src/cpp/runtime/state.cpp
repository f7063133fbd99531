#include "runtime/state.hpp"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/copy.hpp"
#include "core/platform.hpp"
#include "model/caches.hpp"

namespace nbla::model {
namespace {

// The memory of outputs that have been given out. They all start at its first byte.
struct StateBlock {
  Storage storage;
  int64_t used;  // by the longest of them
  bool grows;    // and else it has just one, which its holder may write
  int holders = 0;
};

// By address, so that any session knows the arrays of any other. It is never destroyed, since arrays may
// outlive static destructors.
struct StateBlocks {
  std::mutex mutex;
  std::unordered_map<const void*, StateBlock> by_address;
};
StateBlocks& state_blocks() {
  static StateBlocks* const instance = new StateBlocks;
  return *instance;
}

// A child must not inherit the lock from a thread that it does not have.
void lock_blocks() { state_blocks().mutex.lock(); }
void unlock_blocks() { state_blocks().mutex.unlock(); }
[[maybe_unused]] const bool survives_fork = on_fork(lock_blocks, unlock_blocks, unlock_blocks);

void release_block(const void* address) {
  Storage last;  // It is freed after the lock, since the allocator has a lock of its own.
  const std::lock_guard lock(state_blocks().mutex);
  const auto found = state_blocks().by_address.find(address);
  if (--found->second.holders > 0) return;
  last = std::move(found->second.storage);
  state_blocks().by_address.erase(found);
}

// The caller has the lock.
Storage hold(StateBlock& block, int64_t bytes) {
  void* const address = block.storage.memory();
  Storage held(address, bytes, [address] { release_block(address); });
  ++block.holders;
  block.used = bytes;
  return held;
}

}  // namespace

AxisOrder State::order(int ndim) const {
  AxisOrder axes = iota(ndim);
  axes.erase(axis);
  axes.insert(0, axis);
  return axes;
}

Storage State::extend(const View& past, int64_t bytes) const {
  const AxisOrder axes = order(past.shape.ndim());
  bool is_handed_back = false;
  if (past.dtype == dtype && past.is_dense_in(axes)) {
    const std::lock_guard lock(state_blocks().mutex);
    const auto found = state_blocks().by_address.find(past.bytes());
    is_handed_back = found != state_blocks().by_address.end();
    if (is_handed_back && found->second.grows &&
        found->second.used == TensorType{past.shape, dtype}.bytes() &&
        std::cmp_less_equal(bytes, found->second.storage.bytes())) {
      return hold(found->second, bytes);
    }
  }
  // Half as much again makes the copies cost twice what is appended, in the long run.
  const Storage storage(is_handed_back ? bytes + bytes / 2 : bytes);
  copy(past, View(Layout::dense(past.shape, axes), dtype, storage.memory()));
  if (bytes < least_growing_state) return storage;
  const std::lock_guard lock(state_blocks().mutex);
  return hold(state_blocks().by_address[storage.memory()] = {storage, bytes, is_handed_back}, bytes);
}

Tensor State::output_from(const Tensor& result) const {
  AxisOrder axes = iota(result.shape.ndim());
  axes.erase(0);
  axes.insert(axis, 0);
  const Tensor output = result.with(result.transposed(axes));
  return TensorType{output.shape, dtype}.bytes() < least_growing_state ? output.contiguous() : output;
}

std::vector<bool> extended_inputs(const ModelGraph& graph) {
  std::vector<bool> is_extended(graph.inputs.size());
  for (const Variant& variant : graph.variants) {
    for (int output = 0; output < std::ssize(variant.results); ++output) {
      if (const std::optional<Cache> cache = cache_in(graph, variant, output))
        is_extended[cache->input] = true;
    }
  }
  return is_extended;
}

std::vector<std::vector<State>> states_of(const ModelGraph& graph, const Variant& variant,
                                          const Segmentation& segmentation) {
  // Whatever reads a slot during the run expects it contiguous.
  std::vector<bool> is_read(segmentation.slot_count);
  for (const Segment& segment : segmentation.segments) {
    for (const CarriedValue& entering : segment.entering) is_read[entering.slot] = true;
    for (const ObservedTerm& observed : segment.observed) is_read[observed.slot] = true;
    for (const ValueShapedNode& node : segment.value_shaped) {
      for (const int slot : node.input_slots) {
        if (slot != ValueShapedNode::absent) is_read[slot] = true;
      }
    }
  }
  std::vector<std::vector<State>> states;
  for (const Segment& segment : segmentation.segments) {
    std::vector<State>& own = states.emplace_back();
    for (int result = 0; result < std::ssize(segment.leaving); ++result) {
      const int slot = segment.leaving[result].slot;
      if (slot >= std::ssize(graph.outputs) || is_read[slot]) continue;
      const std::optional<Cache> cache = cache_in(graph, variant, slot);
      if (cache && std::ranges::count(segment.inputs, cache->input) > 0 &&
          std::ranges::count(own, cache->input, &State::input) == 0) {
        own.push_back({cache->input, cache->axis, result, graph.inputs[cache->input].dtype});
      }
    }
  }
  return states;
}

bool is_growing_state(const void* address) {
  const std::lock_guard lock(state_blocks().mutex);
  const auto found = state_blocks().by_address.find(address);
  return found != state_blocks().by_address.end() && found->second.grows;
}

}  // namespace nbla::model
