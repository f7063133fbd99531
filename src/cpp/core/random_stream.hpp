// Random values are a pure function of a key and an element's logical index, so a draw can be repeated in any
// layout and on any number of threads. A stream only hands out keys.
#pragma once

#include <cstdint>

namespace nbla::core {

struct RandomKey {
  uint64_t seed;
  uint64_t draw;
};

class RandomStream {
 public:
  explicit RandomStream(uint64_t seed, uint64_t draws = 0) : upcoming_{seed, draws} {}

  // Threads that share a stream never get the same key.
  RandomKey next() { return {upcoming_.seed, __atomic_fetch_add(&upcoming_.draw, 1, __ATOMIC_RELAXED)}; }
  RandomKey upcoming() const { return upcoming_; }

 private:
  RandomKey upcoming_;
};

// The stream of all functions built with seed = -1. It starts from a different seed in each process.
RandomStream& shared_random_stream();

}  // namespace nbla::core
