#include "solvers/engine.hpp"

#include <atomic>

#include "core/copy.hpp"
#include "ops/base/accelerator.hpp"
#include "solvers/pieces.hpp"

namespace nbla::solvers {
namespace {

using Piece = Pieces::Piece;

class HostEngine final : public Engine {
 public:
  void copy_each(std::span<const ArrayCopy> copies) override {
    for (const ArrayCopy& one : copies) core::copy(one.from, one.to);
  }

  void step(const RuleInfo& rule, const ops::Arguments& arguments, const Steps& steps) override {
    rule.methods.step(arguments, steps);
  }

  void add_multiple(Arrays arrays, double factor) override {
    Pieces(arrays).for_each([&](const Piece& piece) {
      const kernels::SolverArrays& own = arrays[piece.array];
      kernels::add_multiple(own.weights + piece.begin, own.gradients + piece.begin, factor, piece.count());
    });
  }

  void scale(Arrays arrays, std::span<const double> factors) override {
    Pieces(arrays).for_each([&](const Piece& piece) {
      if (factors[piece.array] == 1) return;
      kernels::scale_in_place(arrays[piece.array].weights + piece.begin, factors[piece.array], piece.count());
    });
  }

  std::vector<double> sums_of_squares(Arrays arrays) override {
    const auto totals = Pieces(arrays).totals([&](const Piece& piece) {
      const float* const start = arrays[piece.array].weights + piece.begin;
      return kernels::SumsOfSquares{.weights = kernels::sum_of_squares(start, piece.count())};
    });
    std::vector<double> sums;
    for (const kernels::SumsOfSquares& total : totals) sums.push_back(total.weights);
    return sums;
  }

  bool has_non_finite(Arrays arrays, bool infinite, bool nan) override {
    std::atomic<bool> found = false;
    Pieces(arrays).for_each([&](const Piece& piece) {
      const float* const start = arrays[piece.array].gradients + piece.begin;
      if (kernels::has_non_finite(start, piece.count(), infinite, nan)) found = true;
    });
    return found;
  }
};

}  // namespace

Engine& engine_of(core::Device* device) {
  static HostEngine host;
  return device ? ops::as_accelerator(device)->solver_engine() : host;
}

}  // namespace nbla::solvers
