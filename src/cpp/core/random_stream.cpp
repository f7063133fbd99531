#include "core/random_stream.hpp"

#include <random>

#include "core/platform.hpp"

namespace nbla::core {
namespace {

// The seed that the system gave. While the shared stream has it, the program has set none of its own.
uint64_t system_seed = 0;

RandomStream unseeded_stream() {
  std::random_device entropy;
  system_seed = std::uniform_int_distribution<uint64_t>()(entropy);
  return RandomStream(system_seed);
}

// A forked child would otherwise repeat the draws of its parent and of its siblings.
void reseed_if_unseeded() {
  RandomStream& stream = shared_random_stream();
  if (stream.upcoming().seed == system_seed) stream = unseeded_stream();
}
[[maybe_unused]] const bool stream_survives_fork = on_fork(nullptr, nullptr, reseed_if_unseeded);

}  // namespace

RandomStream& shared_random_stream() {
  static RandomStream stream = unseeded_stream();
  return stream;
}

}  // namespace nbla::core
