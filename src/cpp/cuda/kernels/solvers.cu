// The update rules of formulas/solvers.hpp, and what solvers do to gradients before a step.
#include "cuda/kernels/solvers.hpp"

#include <numeric>

#include "cuda/kernels/copy.hpp"
#include "cuda/launch.hpp"
#include "cuda/real.hpp"
#include "kernels/range.hpp"
#include "solver_list.hpp"
#include "solvers/rule.hpp"

namespace nbla::cuda {
namespace {

using kernels::SolverArrays;
using solvers::Arrays;

// The arrays of all parameters are cut into pieces, which one launch works on.
template <class Work>
struct PieceTable {
  static constexpr int64_t length = 4096;

  struct Parameter {
    Work work;
    int64_t count, first_piece;
  };

  // work_of(i) gives what to do for the elements of array i.
  template <class WorkOf>
  static std::vector<Parameter> list(Arrays arrays, const WorkOf& work_of) {
    std::vector<Parameter> listed;
    for (size_t i = 0; i < arrays.size(); ++i)
      listed.push_back({work_of(i), arrays[i].count, end_of(listed)});
    return listed;
  }
  static int64_t end_of(const std::vector<Parameter>& listed) {
    return listed.empty() ? 0 : listed.back().first_piece + ceil_div(listed.back().count, length);
  }

  struct Piece {
    Work work;
    int64_t first, count;
  };

  NBLA_DEVICE Piece operator[](int64_t piece) const {
    int64_t low = 0, high = parameter_count;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      if (parameters[middle].first_piece <= piece) {
        low = middle;
      } else {
        high = middle;
      }
    }
    const Parameter& own = parameters[low];
    const int64_t first = (piece - own.first_piece) * length;
    return {own.work, first, kernels::lesser(length, own.count - first)};
  }

  const Parameter* parameters;
  int64_t parameter_count;
};

template <class Work>
struct VisitPiece {
  PieceTable<Work> pieces;

  NBLA_DEVICE void operator()(int64_t number, const Team& team) const {
    const auto piece = pieces[number];
    team.for_each(piece.count, [&](int64_t i) { piece.work(piece.first + i); });
  }
};

template <class Term>
struct SumPiece {
  PieceTable<Term> pieces;
  double* partials;

  NBLA_DEVICE void operator()(int64_t number, const Team& team) const {
    const auto piece = pieces[number];
    const double sum = sum_over(team, piece.count, [&](int64_t i) { return piece.work(piece.first + i); });
    team.for_each(1, [&](int64_t) { partials[number] = sum; });
  }
};

// Launches a Body that is made from the pieces and `others`.
template <template <class> class Body, class Work, class... Others>
void launch_on_pieces(Gpu& gpu, const std::vector<typename PieceTable<Work>::Parameter>& listed,
                      Others... others) {
  const Storage table = gpu.uploaded(listed.data(), listed.size() * sizeof listed[0]);
  const PieceTable<Work> pieces{static_cast<const typename PieceTable<Work>::Parameter*>(table.memory()),
                                std::ssize(listed)};
  for_each_team(gpu, pieces.end_of(listed), pieces.length, Body<Work>{pieces, others...});
}

// work_of(index)(i), for each element i of each array.
template <class WorkOf>
void for_each_weight(Gpu& gpu, Arrays arrays, const WorkOf& work_of) {
  using Work = decltype(work_of(0));
  launch_on_pieces<VisitPiece, Work>(gpu, PieceTable<Work>::list(arrays, work_of));
}

// For each array, the sum of term_of(index)(i) over its elements. This synchronises.
template <class TermOf>
std::vector<double> sums_over_arrays(Gpu& gpu, Arrays arrays, const TermOf& term_of) {
  using Term = decltype(term_of(0));
  const auto listed = PieceTable<Term>::list(arrays, term_of);
  const Tensor partials = gpu.temporary(Shape{PieceTable<Term>::end_of(listed)}, DType::float64);
  launch_on_pieces<SumPiece, Term>(gpu, listed, partials.data<double>());
  const Tensor fetched = partials.on(nullptr);
  std::vector<double> sums;
  for (const auto& parameter : listed) {
    const double* const first = fetched.data<double>() + parameter.first_piece;
    sums.push_back(std::accumulate(first, first + ceil_div(parameter.count, PieceTable<Term>::length), 0.0));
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

  NBLA_DEVICE void operator()(int64_t i) const {
    if (factor != 1) values[i] *= factor;
  }
};

class DeviceEngine final : public solvers::Engine {
 public:
  explicit DeviceEngine(Gpu& gpu) : gpu_(gpu) {}

  void copy_each(std::span<const solvers::ArrayCopy> copies) override { copy_floats_on_device(gpu_, copies); }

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
    for_each_weight(gpu_, arrays,
                    [&](size_t i) { return AddMultiple{arrays[i], static_cast<float>(factor)}; });
  }

  void scale(Arrays arrays, std::span<const double> factors) override {
    if (std::ranges::count(factors, 1) == std::ssize(factors)) return;
    for_each_weight(gpu_, arrays,
                    [&](size_t i) { return Scale{arrays[i].weights, static_cast<float>(factors[i])}; });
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
    for_each_weight(gpu_, steps.arrays,
                    [&](size_t i) { return Update<Rule, k...>{rules[i], steps.arrays[i]}; });
  }

  Gpu& gpu_;
};

}  // namespace

solvers::Engine& new_solver_engine(Gpu& gpu) { return *new DeviceEngine(gpu); }

}  // namespace nbla::cuda
