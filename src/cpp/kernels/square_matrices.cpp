#include "kernels/square_matrices.hpp"

#include "core/thread_pool.hpp"
#include "kernels/elimination.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// row -= factor * other
NBLA_INLINE void subtract(double* __restrict row, double factor, const double* __restrict other, int64_t n) {
  for (int64_t j = 0; j < n; ++j) row[j] -= factor * other[j];
}

struct OneThread {
  template <class Body>
  NBLA_INLINE void for_each(int64_t count, const Body& body) const {
    for (int64_t i = 0; i < count; ++i) body(i);
  }
};

// Works on the transpose u, whose rows are the factor's columns.
void cholesky_of_one(const float* x, float* y, int64_t n, double* u) {
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) u[j * n + i] = x[i * n + j];
  }
  bool definite = true;
  for (int64_t k = 0; k < n; ++k) {
    double* const row = u + k * n;
    for (int64_t i = 0; i < k; ++i) subtract(row + k, u[i * n + k], u + i * n + k, n - k);
    definite = definite && !(row[k] <= 0);
    const double scale = 1 / __builtin_sqrt(row[k]);
    for (int64_t j = k; j < n; ++j) row[j] *= scale;
  }
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) y[i * n + j] = j <= i ? static_cast<float>(u[j * n + i]) : 0;
  }
  if (!definite) y[0] = -1;
}

int64_t cost_of_one(int64_t n) { return n * n * (n + 16); }

}  // namespace

void eliminate(MatrixFunction function, const float* x, float* y, int64_t count, int64_t n) {
  parallel_for(count, cost_of_one(n) + 1, [&](int64_t begin, int64_t end) {
    const Scratch matrix(n * n * sizeof(double)), pivots(n * sizeof(int64_t));
    const OneThread thread;
    const Elimination elimination(thread, n, matrix.as<double>(), pivots.as<int64_t>());
    for (int64_t item = begin; item < end; ++item) elimination.apply(function, x, y, item);
  });
}

void cholesky(const float* x, float* y, int64_t count, int64_t n) {
  parallel_for(count, cost_of_one(n), [&](int64_t begin, int64_t end) {
    const Scratch transposed(n * n * sizeof(double));
    for (int64_t item = begin; item < end; ++item)
      cholesky_of_one(x + item * n * n, y + item * n * n, n, transposed.as<double>());
  });
}

}  // namespace nbla::kernels::NBLA_ISA
