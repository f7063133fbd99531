// The loops that a solver runs over its arrays, on the host or on a device.
#pragma once

#include "core/device.hpp"
#include "core/tensor.hpp"
#include "solvers/rule_info.hpp"

namespace nbla::solvers {

using Arrays = std::span<const kernels::SolverArrays>;

// Between two arrays of floats, of one shape. The target is dense.
struct ArrayCopy {
  core::View from, to;
};

class Engine {
 public:
  // As core::copy for each, but a device needs no launch for each.
  virtual void copy_each(std::span<const ArrayCopy> copies) = 0;

  virtual void step(const RuleInfo& rule, const ops::Arguments& arguments, const Steps& steps) = 0;

  // weights += factor gradients
  virtual void add_multiple(Arrays arrays, double factor) = 0;
  // weights *= the array's factor
  virtual void scale(Arrays arrays, std::span<const double> factors) = 0;
  // Of each array's weights. They are finite wherever all the elements are.
  virtual std::vector<double> sums_of_squares(Arrays arrays) = 0;
  // Among the gradients.
  virtual bool has_non_finite(Arrays arrays, bool infinite, bool nan) = 0;

 protected:
  ~Engine() = default;
};

Engine& engine_of(core::Device* device);

}  // namespace nbla::solvers
