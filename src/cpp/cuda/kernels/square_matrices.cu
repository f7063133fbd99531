// Inverses and determinants: a team for each matrix.
#include "cuda/kernel.hpp"
#include "cuda/launch.hpp"
#include "kernels/elimination.hpp"
#include "schema/linear_algebra.hpp"

namespace nbla::cuda {
namespace {

using kernels::MatrixFunction;

void eliminate_all(Gpu& gpu, MatrixFunction function, const Call& call) {
  const Shape& shape = call.in[0].shape;
  const int64_t n = shape.dim(-1), count = shape.count(0, shape.ndim() - 2);
  const Tensor all_matrices = gpu.temporary(shape, DType::float64),
               all_pivots = gpu.temporary({count, n}, DType::int64);
  double* const matrices = all_matrices.data<double>();
  int64_t* const pivots = all_pivots.data<int64_t>();
  const float* const x = call.in[0].data();
  float* const y = call.out[0].data();
  for_each_team(gpu, count, n, [=] NBLA_DEVICE(int64_t item, const Team& team) {
    kernels::Elimination<Team>(team, n, matrices + item * n * n, pivots + item * n)
        .apply(function, x, y, item);
  });
}

template <class Args, MatrixFunction function>
void eliminate(Gpu& gpu, const Args&, const Call& call) {
  eliminate_all(gpu, function, call);
}

}  // namespace

NBLA_DEVICE_KERNEL(BatchInv, eliminate<schema::BatchInv, MatrixFunction::inverse>)
NBLA_DEVICE_KERNEL(BatchDet, eliminate<schema::BatchDet, MatrixFunction::determinant>)
NBLA_DEVICE_KERNEL(BatchLogdet, eliminate<schema::BatchLogdet, MatrixFunction::log_determinant>)
NBLA_DEVICE_KERNEL(Cofactors, eliminate<schema::Cofactors, MatrixFunction::cofactors>)

}  // namespace nbla::cuda
