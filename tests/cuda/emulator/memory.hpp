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
    size_t capacity;
    size_t bytes;  // that are in use
    int device;
    bool is_guarded = false;
  };

  Memory();

  // Everything but `take`, `find` and `give_back` needs it open.
  void set_open(bool open) const;

  Allocation take(size_t capacity, int device);
  // The live allocation at or before an address.
  Allocation* find(const void* address);
  // No queued work may use it.
  void give_back(Allocation allocation);

  // Fills it with NaN, and its guard with a pattern.
  static void prepare(const Allocation& allocation);
  // Checks the guard, and spoils the contents.
  static void retire(const Allocation& allocation);

 private:
  char *base_, *end_;
  std::map<const char*, Allocation> live_;
  std::map<size_t, std::vector<char*>> free_;
};

}  // namespace nbla::emulator
