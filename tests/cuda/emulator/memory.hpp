// The memory of all emulated devices: one range of addresses, with a guard behind each allocation.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace nbla::emulator {

class Memory {
 public:
  struct Allocation {
    char* start;
    size_t bytes;
    int device;
  };

  Memory();

  // Everything but `take`, `find` and `forget` needs it open.
  void set_open(bool open) const;

  Allocation take(size_t bytes, int device);
  // The live allocation at or before an address.
  const Allocation* find(const void* address) const;
  void forget(const Allocation& allocation) { live_.erase(allocation.start); }

  // Fills it with NaN, and its guard with a pattern.
  static void prepare(const Allocation& allocation);
  // Checks the guard, and makes the memory free for reuse.
  void give_back(const Allocation& allocation);

 private:
  char *base_, *end_;
  std::map<const char*, Allocation> live_;
  std::map<size_t, std::vector<char*>> free_;
};

}  // namespace nbla::emulator
