#include "exec/plan/arena.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <queue>
#include <set>
#include <span>

#include "core/allocator.hpp"
#include "core/integers.hpp"

namespace nbla::exec::plan {
namespace {

int64_t padded(const Lifetime& block) { return core::round_up(block.bytes, core::memory_alignment); }

// Each block goes into the lowest gap that is free for all its life. With the largest first this wastes
// little, but takes quadratic time.
void place_by_size(const std::vector<Lifetime>& blocks, std::span<const int> order, Placement& placement) {
  struct Placed {
    int64_t begin, end;
    int first, last;
  };
  std::vector<Placed> placed;  // by offset
  for (const int index : order) {
    const Lifetime& block = blocks[index];
    int64_t offset = 0;
    for (const Placed& other : placed) {
      if (other.last < block.first || other.first > block.last) continue;
      if (other.begin - offset >= padded(block)) break;
      offset = std::max(offset, other.end);
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::begin),
                  {offset, offset + padded(block), block.first, block.last});
    placement.offsets[index] = offset;
    placement.bytes = std::max(placement.bytes, offset + padded(block));
  }
}

// A best-fit allocator whose free neighbours merge.
class Heap {
 public:
  explicit Heap(int64_t base) : end_(base) {}

  int64_t end() const { return end_; }

  int64_t take(int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {  // grow, from the start of a gap at the very end if there is one
      const bool open_end =
          !by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_;
      const int64_t offset = open_end ? by_offset_.rbegin()->first : end_;
      if (open_end) remove(offset);
      end_ = offset + bytes;
      return offset;
    }
    const auto [size, offset] = *fit;
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (auto below = by_offset_.lower_bound(offset); below != by_offset_.begin()) {
      --below;
      if (below->first + below->second == offset) {
        offset = below->first;
        bytes += remove(offset);
      }
    }
    add(offset, bytes);
  }

 private:
  void add(int64_t offset, int64_t bytes) {
    by_offset_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }
  int64_t remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_;
};

// Allocates and frees in the order of time, above all that has been placed.
void place_by_time(const std::vector<Lifetime>& blocks, std::span<int> order, Placement& placement) {
  std::ranges::stable_sort(order, {}, [&](int index) { return blocks[index].first; });
  Heap heap(placement.bytes);
  using Ending = std::pair<int, int>;  // the last moment, and the block
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> live;
  for (const int index : order) {
    for (; !live.empty() && live.top().first < blocks[index].first; live.pop()) {
      heap.give_back(placement.offsets[live.top().second], padded(blocks[live.top().second]));
    }
    placement.offsets[index] = heap.take(padded(blocks[index]));
    live.emplace(blocks[index].last, index);
  }
  placement.bytes = heap.end();
}

}  // namespace

Placement place_in_arena(const std::vector<Lifetime>& blocks) {
  constexpr size_t most_placed_by_size = 1500;
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int index) { return blocks[index].bytes == 0; });
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return blocks[index].bytes; });

  const size_t largest = std::min(order.size(), most_placed_by_size);
  Placement mixed{std::vector<int64_t>(blocks.size())}, in_time = mixed;
  place_by_size(blocks, std::span(order).first(largest), mixed);
  place_by_time(blocks, std::span(order).subspan(largest), mixed);
  place_by_time(blocks, order, in_time);
  return in_time.bytes < mixed.bytes ? in_time : mixed;
}

std::vector<int64_t> live_bytes(const std::vector<Lifetime>& blocks) {
  std::vector<int64_t> changes(1);
  for (const Lifetime& block : blocks) {
    changes.resize(std::max<size_t>(changes.size(), block.last + 2));
    changes[block.first] += padded(block);
    changes[block.last + 1] -= padded(block);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

int64_t peak_bytes(const std::vector<Lifetime>& blocks) { return std::ranges::max(live_bytes(blocks)); }

}  // namespace nbla::exec::plan
