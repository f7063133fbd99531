// Initial values for parameters. The random ones share a generator that starts, and draws, as Python's
// nbla.random.prng does, so a model starts from the same weights in both languages. init.hpp has set_seed.
#pragma once

#include "nbla/common.hpp"

namespace nbla {

class Initializer {
 public:
  virtual ~Initializer() = default;
  virtual void initialize(NdArrayPtr parameter) = 0;
};

class ConstantInitializer : public Initializer {
 public:
  explicit ConstantInitializer(double value = 0) : value_(value) {}
  void initialize(NdArrayPtr parameter) override;

 private:
  double value_;
};

class UniformInitializer : public Initializer {
 public:
  explicit UniformInitializer(double lower = -1, double upper = 1);
  void initialize(NdArrayPtr parameter) override;

 private:
  double lower_, upper_;
};

// Whole numbers from `lower` up to, but not including, `upper`.
class UniformIntInitializer : public Initializer {
 public:
  explicit UniformIntInitializer(int lower = 0, int upper = 10);
  void initialize(NdArrayPtr parameter) override;

 private:
  int64_t lower_, upper_;
};

class NormalInitializer : public Initializer {
 public:
  NormalInitializer() = default;
  NormalInitializer(double mu, double sigma);
  void initialize(NdArrayPtr parameter) override;

 private:
  double mu_ = 0, sigma_ = 1;
};

// `taps` is the product of a kernel's sizes.
inline double calc_normal_std_he_forward(Size_t inmaps, Size_t /*outmaps*/, Size_t taps = 1) {
  return std::sqrt(2.0 / (inmaps * taps));
}
inline double calc_normal_std_he_backward(Size_t /*inmaps*/, Size_t outmaps, Size_t taps = 1) {
  return std::sqrt(2.0 / (outmaps * taps));
}
inline double calc_normal_std_glorot(Size_t inmaps, Size_t outmaps, Size_t taps = 1) {
  return std::sqrt(2.0 / ((inmaps + outmaps) * taps));
}
// The upper limit; the lower one is its negative.
inline double calc_uniform_lim_glorot(Size_t inmaps, Size_t outmaps, Size_t taps = 1) {
  return std::sqrt(6.0 / ((inmaps + outmaps) * taps));
}

}  // namespace nbla
