// The update rules of formulas/solvers.hpp, and what solvers do to gradients before a step.
#include "cuda/kernels/solvers.hpp"

#include <numeric>

#include "cuda/launch.hpp"
#include "cuda/real.hpp"
#include "kernels/range.hpp"
#include "solver_list.hpp"
#include "solvers/rule.hpp"

namespace nbla::cuda {
namespace {

using kernels::SolverArrays;
using solvers::Arrays;

template <class Term>
struct SumPart {
  Term term;
  int64_t count, parts;
  double* partials;

  NBLA_DEVICE void operator()(int64_t part, const Team& team) const {
    const int64_t length = ceil_div(count, parts), first = part * length;
    const double sum =
        sum_over(team, kernels::lesser(length, count - first), [&](int64_t i) { return term(first + i); });
    team.for_each(1, [&](int64_t) { partials[part] = sum; });
  }
};

// For each array, the sum of term(i) over its elements, where `term_of(index)` gives the array's term. This
// synchronises, once.
template <class TermOf>
std::vector<double> sums_over_arrays(Gpu& gpu, Arrays arrays, const TermOf& term_of) {
  const auto parts_of = [](const SolverArrays& own) {
    return std::min<int64_t>(ceil_div(own.count, 1024), 4096);
  };
  int64_t all_parts = 0;
  for (const SolverArrays& own : arrays) all_parts += parts_of(own);
  const Tensor partials = gpu.temporary({all_parts}, DType::float64);
  double* to = partials.data<double>();
  for (size_t i = 0; i < arrays.size(); to += parts_of(arrays[i++])) {
    const int64_t count = arrays[i].count, parts = parts_of(arrays[i]);
    for_each_team(gpu, parts, count, SumPart<decltype(term_of(i))>{term_of(i), count, parts, to});
  }
  const Tensor fetched = partials.on(nullptr);
  std::vector<double> sums;
  const double* from = fetched.data<double>();
  for (const SolverArrays& own : arrays) {
    sums.push_back(std::accumulate(from, from + parts_of(own), 0.0));
    from += parts_of(own);
  }
  return sums;
}

struct SquareOf {
  const float* values;

  NBLA_DEVICE double operator()(int64_t i) const { return double{values[i]} * values[i]; }
};

struct IsBad {
  const float* values;
  bool infinite, nan;

  NBLA_DEVICE double operator()(int64_t i) const {
    return (infinite && ::fabsf(values[i]) == __builtin_inff()) || (nan && values[i] != values[i]);
  }
};

template <class Rule, int... k>
struct SquareOfDirection {
  Rule rule;
  SolverArrays arrays;

  NBLA_DEVICE double operator()(int64_t i) const {
    Real states[] = {arrays.states[k][i]...};
    const double direction =
        rule.direction(Real(arrays.weights[i]), Real(arrays.gradients[i]), states[k]...).raw;
    return direction * direction;
  }
};

template <class Rule, int... k>
struct Update {
  Rule rule;
  SolverArrays arrays;

  NBLA_DEVICE void operator()(int64_t i) const {
    Real w = arrays.weights[i];
    [[maybe_unused]] Real states[SolverArrays::max_states] = {
        (arrays.states[k] ? arrays.states[k][i] : 0)...};
    rule.update(w, Real(arrays.gradients[i]), states[k]...);
    arrays.weights[i] = w.raw;
    ((arrays.states[k] ? void(arrays.states[k][i] = states[k].raw) : void()), ...);
  }
};

struct AddMultiple {
  SolverArrays arrays;
  float factor;

  NBLA_DEVICE void operator()(int64_t i) const { arrays.weights[i] += factor * arrays.gradients[i]; }
};

struct Scale {
  float* values;
  float factor;

  NBLA_DEVICE void operator()(int64_t i) const { values[i] *= factor; }
};

class DeviceEngine final : public solvers::Engine {
 public:
  explicit DeviceEngine(Gpu& gpu) : gpu_(gpu) {}

  void step(const solvers::RuleInfo& rule, const Arguments& arguments, const solvers::Steps& steps) override {
#define NBLA_STEP(Name)                                \
  if (&rule == &schema::Name::schema_info)             \
    return step_with<formulas::Name>(arguments, steps, \
                                     std::make_integer_sequence<int, formulas::Name::state_count>());
    NBLA_FOR_EACH_SOLVER(NBLA_STEP)
#undef NBLA_STEP
    NBLA_FAIL("{} is not a solver of the schema", rule.name);
  }

  void add_multiple(Arrays arrays, double factor) override {
    for (const SolverArrays& own : arrays)
      for_each(gpu_, own.count, AddMultiple{own, static_cast<float>(factor)});
  }

  void scale(Arrays arrays, std::span<const double> factors) override {
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (factors[i] != 1)
        for_each(gpu_, arrays[i].count, Scale{arrays[i].weights, static_cast<float>(factors[i])});
    }
  }

  std::vector<double> sums_of_squares(Arrays arrays) override {
    return sums_over_arrays(gpu_, arrays, [&](size_t i) { return SquareOf{arrays[i].weights}; });
  }

  bool has_non_finite(Arrays arrays, bool infinite, bool nan) override {
    const auto counts =
        sums_over_arrays(gpu_, arrays, [&](size_t i) { return IsBad{arrays[i].gradients, infinite, nan}; });
    return std::ranges::any_of(counts, [](double count) { return count > 0; });
  }

 private:
  template <class Rule, int... k>
  void step_with(const Arguments& arguments, const solvers::Steps& steps, std::integer_sequence<int, k...>) {
    std::vector<Rule> rules = solvers::rules_for<Rule>(arguments, steps);
    if constexpr (requires { &Rule::take_norms; }) {
      const std::vector<double> of_weights = sums_of_squares(steps.arrays);
      const std::vector<double> of_direction = sums_over_arrays(gpu_, steps.arrays, [&](size_t i) {
        return SquareOfDirection<Rule, k...>{rules[i], steps.arrays[i]};
      });
      for (size_t i = 0; i < rules.size(); ++i)
        rules[i].take_norms(std::sqrt(of_weights[i]), std::sqrt(of_direction[i]));
    }
    for (size_t i = 0; i < rules.size(); ++i)
      for_each(gpu_, steps.arrays[i].count, Update<Rule, k...>{rules[i], steps.arrays[i]});
  }

  Gpu& gpu_;
};

}  // namespace

solvers::Engine& new_solver_engine(Gpu& gpu) { return *new DeviceEngine(gpu); }

}  // namespace nbla::cuda
