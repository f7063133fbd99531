// Scaling a gradient and adding weight decay to it wait for the update, which does both while each piece is
// in the cache. Anything else that reads the gradient has them done first, with the same bits.
#pragma once

#include "core/nd_array.hpp"
#include "solvers/pieces.hpp"

namespace nbla::solvers {

// g += factor w for weight decay, and else g *= factor.
struct Adjustment {
  float factor;
  bool decays;
};
using Adjustments = core::SmallVector<Adjustment, 4>;

// Each gives false if it cannot wait.
bool postpone_scaling(NdArray& gradient, double factor);
bool postpone_decay(NdArray& gradient, const NdArray& weights, double rate);

// What an update has to do to get one parameter's gradient.
struct PendingGradient {
  Adjustments adjustments;
  float* adjusted = nullptr;  // the gradient's memory, if there are any
  core::Tensor sparse;        // the memory of its SparseRows, if it is not dense
};

// Leaves the gradient as it was before its adjustments, which the caller must make. Gives none if the weights
// have changed since.
Adjustments take_adjustments(NdArray& gradient, const NdArray& weights);

// Calls `update` for parts that cover the piece, and with `skips_zeros` not for the absent rows of a sparse
// gradient.
void for_each_part(const kernels::SolverArrays& arrays, const PendingGradient& pending,
                   const Pieces::Piece& piece, bool skips_zeros,
                   core::FunctionRef<void(const kernels::SolverArrays&)> update);

}  // namespace nbla::solvers
