#include "memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "device.hpp"

namespace nbla::emulator {
namespace {

constexpr size_t address_space = size_t{1} << 38, guard_bytes = 256, page = 1 << 16;
constexpr char guard_pattern = 0x5a;

size_t block_size(size_t bytes) { return std::bit_ceil(bytes + guard_bytes); }

}  // namespace

Memory::Memory() {
  void* const mapped =
      mmap(nullptr, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) crash("there are no addresses for its memory");
  end_ = base_ = static_cast<char*>(mapped);
}

void Memory::set_open(bool open) const {
  if (mprotect(base_, end_ - base_, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) crash("mprotect failed");
}

Memory::Allocation Memory::take(size_t capacity, int device) {
  const size_t size = block_size(capacity);
  std::vector<char*>& spare = free_[size];
  if (spare.empty()) {
    if (size >= page) end_ += -reinterpret_cast<uintptr_t>(end_) % page;
    spare.push_back(end_);
    end_ += size;
    if (end_ > base_ + address_space) crash("it has run out of addresses");
  }
  const Allocation allocation{spare.back(), capacity, 0, device};
  spare.pop_back();
  return live_[allocation.start] = allocation;
}

Memory::Allocation* Memory::find(const void* address) {
  const auto after = live_.upper_bound(static_cast<const char*>(address));
  return after == live_.begin() ? nullptr : &std::prev(after)->second;
}

void Memory::prepare(const Allocation& allocation) {
  std::memset(allocation.start, 0xff, allocation.bytes);
  std::memset(allocation.start + allocation.bytes, guard_pattern, guard_bytes);
}

void Memory::give_back(Allocation allocation) {
  live_.erase(allocation.start);
  free_[block_size(allocation.capacity)].push_back(allocation.start);
}

void Memory::retire(const Allocation& allocation) {
  const char* const guard = allocation.start + allocation.bytes;
  if (std::count(guard, guard + guard_bytes, guard_pattern) != guard_bytes)
    crash("a kernel wrote out of bounds");
  // Large blocks go back to the system, which keeps opening and closing quick.
  const size_t size = block_size(allocation.capacity);
  if (size >= page) {
    madvise(allocation.start, size, MADV_DONTNEED);
  } else {
    std::memset(allocation.start, 0xff, allocation.bytes);
  }
}

}  // namespace nbla::emulator
