#include "core/random_stream.hpp"

#include <random>

namespace nbla::core {

RandomStream& shared_random_stream() {
  static RandomStream stream(std::random_device{}());
  return stream;
}

}  // namespace nbla::core
