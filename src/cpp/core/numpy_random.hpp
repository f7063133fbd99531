// The draws of numpy.random.RandomState, so that a seed gives C++ the weights and the shuffles of Python.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

namespace nbla::core {

class NumpyRandom {
 public:
  explicit NumpyRandom(uint32_t seed) : engine_(seed) {}
  // As RandomState([...]). The key must not be empty.
  explicit NumpyRandom(std::span<const uint32_t> key);

  double uniform(double low, double high);
  double normal();
  // From 0 to `most`, both included.
  uint64_t up_to(uint64_t most);
  std::vector<int64_t> permutation(int64_t count);

 private:
  std::mt19937 engine_;
  std::optional<double> spare_normal_;
};

}  // namespace nbla::core
