#include "kernels/square_matrices.hpp"

#include "core/thread_pool.hpp"
#include "kernels/pivots.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// row -= factor * other
NBLA_INLINE void subtract(double* __restrict row, double factor, const double* __restrict other, int64_t n) {
  for (int64_t j = 0; j < n; ++j) row[j] -= factor * other[j];
}

NBLA_INLINE void exchange(double& a, double& b) {
  const double first = a;
  a = b;
  b = first;
}

// Gaussian elimination with row pivoting, in place.
class Elimination {
 public:
  explicit Elimination(int64_t n)
      : n_(n), matrix_(n * n * sizeof(double)), pivots_(n * sizeof(int64_t)), a_(matrix_.as<double>()) {}

  void load(const float* x) {
    for (int64_t i = 0; i < n_ * n_; ++i) a_[i] = x[i];
  }
  double at(int64_t i, int64_t j) const { return a_[i * n_ + j]; }

  PivotProduct determinant() {
    PivotProduct result;
    for (int64_t k = 0; k < n_; ++k) {
      const double sign = raise_pivot(k), pivot = at(k, k);
      result.multiply(sign * pivot);
      for (int64_t i = k + 1; i < n_ && pivot != 0; ++i)
        subtract(row(i) + k + 1, at(i, k) / pivot, row(k) + k + 1, n_ - k - 1);
    }
    return result;
  }

  // Gauss-Jordan. A pivot of zero is replaced by `stand_in`. Returns the determinant.
  PivotProduct invert(double stand_in) {
    PivotProduct result;
    for (int64_t k = 0; k < n_; ++k) {
      const double sign = raise_pivot(k), pivot = at(k, k) == 0 ? stand_in : at(k, k), scale = 1 / pivot;
      result.multiply(sign * pivot);
      row(k)[k] = 1;
      for (int64_t j = 0; j < n_; ++j) row(k)[j] *= scale;
      for (int64_t i = 0; i < n_; ++i) {
        if (i == k) continue;
        const double factor = at(i, k);
        subtract(row(i), factor, row(k), n_);
        row(i)[k] = -factor * scale;
      }
    }
    for (int64_t i = 0; i < n_; ++i) {
      for (int64_t k = n_ - 1; k >= 0; --k) exchange(row(i)[k], row(i)[pivots_.as<int64_t>()[k]]);
    }
    return result;
  }

  double negligible() const {
    double largest = 0;
    for (int64_t i = 0; i < n_ * n_; ++i)
      largest = __builtin_fabs(a_[i]) > largest ? __builtin_fabs(a_[i]) : largest;
    return negligible_beside(largest);
  }

 private:
  double* row(int64_t i) { return a_ + i * n_; }

  // Brings the largest element of column k, or a NaN, up to the diagonal. Returns -1 if rows changed places.
  double raise_pivot(int64_t k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < n_; ++i) {
      if (__builtin_fabs(at(i, k)) > __builtin_fabs(at(best, k)) || __builtin_isnan(at(i, k))) best = i;
    }
    pivots_.as<int64_t>()[k] = best;
    if (best == k) return 1;
    for (int64_t j = 0; j < n_; ++j) exchange(row(k)[j], row(best)[j]);
    return -1;
  }

  int64_t n_;
  Scratch matrix_, pivots_;
  double* a_;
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
    Elimination matrix(n);
    for (int64_t item = begin; item < end; ++item) {
      matrix.load(x + item * n * n);
      if (function == MatrixFunction::determinant) {
        y[item] = static_cast<float>(matrix.determinant().value());
      } else if (function == MatrixFunction::log_determinant) {
        y[item] = static_cast<float>(matrix.determinant().log_of_size());
      } else {
        // Cofactors are continuous, so those of a singular matrix are those of a regular one next to it.
        const bool inverse = function == MatrixFunction::inverse;
        const double determinant = matrix.invert(inverse ? 0 : matrix.negligible()).value();
        float* to = y + item * n * n;
        for (int64_t i = 0; i < n; ++i) {
          for (int64_t j = 0; j < n; ++j)
            *to++ = static_cast<float>(inverse ? matrix.at(i, j) : determinant * matrix.at(j, i));
        }
      }
    }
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
