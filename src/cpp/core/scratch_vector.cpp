#include "core/scratch_vector.hpp"

#include <algorithm>
#include <bit>
#include <new>

#include "core/error.hpp"

namespace nbla::core {
namespace {

// Blocks have 2^n bytes. The limits bound what a thread keeps.
constexpr int least_power = 6, most_power = 24, most_blocks = 16;

struct Shelf {
  ~Shelf() {
    while (count > 0) ::operator delete(blocks[--count]);
  }

  void* blocks[most_blocks];
  int count = 0;
};
thread_local Shelf shelves[most_power + 1];

int power_for(size_t bytes) { return std::bit_width(std::max(bytes, size_t{1} << least_power) - 1); }

}  // namespace

void* take_recycled(size_t bytes) {
  const int power = power_for(bytes);
  if (power > most_power) {
    void* memory = ::operator new(bytes, std::nothrow);
    if (!memory) fail(Exception::Kind::memory, "cannot allocate {} bytes", bytes);
    return memory;
  }
  Shelf& shelf = shelves[power];
  return shelf.count > 0 ? shelf.blocks[--shelf.count] : ::operator new(size_t{1} << power);
}

void recycle(void* memory, size_t bytes) {
  const int power = power_for(bytes);
  if (power > most_power || shelves[power].count == most_blocks) return ::operator delete(memory);
  shelves[power].blocks[shelves[power].count++] = memory;
}

}  // namespace nbla::core
