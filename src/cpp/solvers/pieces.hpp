#pragma once

#include <span>
#include <vector>

#include "core/function_ref.hpp"
#include "kernels/solver_loop.hpp"

namespace nbla::solvers {

// Cuts many arrays into pieces, so that one parallel loop serves a few large parameters as well as hundreds
// of small ones. The cut follows from the sizes alone, so sums do not depend on the number of threads.
class Pieces {
 public:
  static constexpr int64_t longest = 4096;

  struct Piece {
    size_t array;
    int64_t begin, end;

    int64_t count() const { return end - begin; }
  };

  explicit Pieces(std::span<const kernels::SolverArrays> arrays);

  void for_each(core::FunctionRef<void(const Piece&)> body) const;

  // For each array, the totals of what `measure` gives for its pieces.
  std::vector<kernels::SumsOfSquares> totals(
      core::FunctionRef<kernels::SumsOfSquares(const Piece&)> measure) const;

 private:
  size_t array_count_;
  int64_t element_count_ = 0;
  std::vector<Piece> pieces_;
};

}  // namespace nbla::solvers
