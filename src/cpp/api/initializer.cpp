#include "nbla/initializer.hpp"

#include <mutex>

#include "core/numpy_random.hpp"
#include "nbla/init.hpp"

namespace nbla {
namespace {

using core::NumpyRandom;

std::mutex generator_mutex;

NumpyRandom& generator() {
  static NumpyRandom instance(313);
  return instance;
}

NdArray& required_array(const NdArrayPtr& parameter) {
  NBLA_REQUIRE(parameter, "initialize: expected an array, got null");
  return *parameter;
}

template <class Draw>
void fill_randomly(const NdArrayPtr& parameter, Draw draw) {
  const core::Tensor values = required_array(parameter).overwrite(core::DType::float32);
  const std::lock_guard lock(generator_mutex);
  std::generate_n(values.data(), values.shape.count(), [&] { return draw(generator()); });
}

}  // namespace

void set_seed(uint32_t seed) {
  const std::lock_guard lock(generator_mutex);
  generator() = NumpyRandom(seed);
  core::shared_random_stream() = core::RandomStream(seed);
}

void ConstantInitializer::initialize(NdArrayPtr parameter) { required_array(parameter).fill(value_); }

UniformInitializer::UniformInitializer(double lower, double upper) : lower_(lower), upper_(upper) {
  NBLA_REQUIRE(lower <= upper, "UniformInitializer: lower must be at most upper {}, got {}", upper, lower);
}

void UniformInitializer::initialize(NdArrayPtr parameter) {
  fill_randomly(parameter, [&](NumpyRandom& random) { return random.uniform(lower_, upper_); });
}

UniformIntInitializer::UniformIntInitializer(int lower, int upper) : lower_(lower), upper_(upper) {
  NBLA_REQUIRE(lower < upper, "UniformIntInitializer: lower must be less than upper {}, got {}", upper,
               lower);
}

void UniformIntInitializer::initialize(NdArrayPtr parameter) {
  fill_randomly(parameter, [&](NumpyRandom& random) {
    return lower_ + static_cast<int64_t>(random.up_to(upper_ - lower_ - 1));
  });
}

NormalInitializer::NormalInitializer(double mu, double sigma) : mu_(mu), sigma_(sigma) {
  NBLA_REQUIRE(sigma >= 0, "NormalInitializer: sigma must not be negative, got {}", sigma);
}

void NormalInitializer::initialize(NdArrayPtr parameter) {
  fill_randomly(parameter, [&](NumpyRandom& random) { return mu_ + sigma_ * random.normal(); });
}

}  // namespace nbla
