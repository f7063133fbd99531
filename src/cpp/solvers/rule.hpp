// Joins an update rule (formulas/solvers.hpp) to its SIMD loop. The generator instantiates this for each one.
#pragma once

#include "core/thread_pool.hpp"
#include "solvers/rule_info.hpp"

namespace nbla::solvers {

template <class Rule, const auto& loops>
void rule_of(const ops::Arguments& arguments, int64_t t, const kernels::SolverArrays& arrays) {
  Rule rule;
  ops::write_arguments(Rule::schema_info.arguments, arguments, static_cast<typename Rule::Schema*>(&rule));
  if constexpr (requires { rule.begin_step(1.0); }) rule.begin_step(static_cast<double>(t));
  // Whole blocks, so that an element is in a vector's tail or not whatever the number of threads.
  constexpr int64_t block = 256;
  const auto update = loops().update;
  core::parallel_for(core::ceil_div(arrays.count, block), block * (2 + Rule::state_count),
                     [&](int64_t begin, int64_t end) {
                       update(&rule, arrays, begin * block, std::min(end * block, arrays.count));
                     });
}

}  // namespace nbla::solvers
