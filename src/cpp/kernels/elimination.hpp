// Gaussian elimination with row pivoting, in double, for the CPU and the GPU alike.
#pragma once

#include <math.h>

#include "kernels/square_matrices.hpp"

namespace nbla::kernels {

// A product with an exponent of its own, so that it cannot overflow on the way.
struct PivotProduct {
  double fraction = 1, exponent = 0;

  NBLA_INLINE void multiply(double factor) {
    fraction *= factor;
    for (; ::fabs(fraction) > 0x1p300 && ::fabs(fraction) < HUGE_VAL; exponent += 300) fraction *= 0x1p-300;
    for (; ::fabs(fraction) < 0x1p-300 && fraction != 0; exponent -= 300) fraction *= 0x1p300;
  }
  NBLA_INLINE double value() const {
    return exponent == 0 || fraction == 0 ? fraction : fraction * ::exp2(exponent);
  }
  NBLA_INLINE double log_of_size() const { return ::log(::fabs(fraction)) + exponent * ::log(2.0); }
};

// Works on one n x n matrix at a time, in `matrix`. All that it writes, it writes within
// `team.for_each(count, body)`, so several threads can run it together.
template <class Team>
class Elimination {
 public:
  NBLA_INLINE Elimination(const Team& team, int64_t n, double* matrix, int64_t* pivots)
      : team_(team), n_(n), a_(matrix), pivots_(pivots) {}

  // Takes matrix number `item` of x, and writes its result in y.
  NBLA_INLINE void apply(MatrixFunction function, const float* x, float* y, int64_t item) const {
    const int64_t n = n_, first = item * n * n;
    team_.for_each(n * n, [&](int64_t i) { a_[i] = x[first + i]; });
    if (function == MatrixFunction::determinant || function == MatrixFunction::log_determinant) {
      const PivotProduct product = determinant();
      const double result = function == MatrixFunction::determinant ? product.value() : product.log_of_size();
      return team_.for_each(1, [&](int64_t) { y[item] = static_cast<float>(result); });
    }
    // Cofactors are continuous, so those of a singular matrix are those of a regular one next to it.
    const bool inverse = function == MatrixFunction::inverse;
    const double product = invert(inverse ? 0 : negligible()).value();
    for (int64_t i = 0; i < n; ++i) {
      team_.for_each(n, [&](int64_t j) {
        y[first + i * n + j] = static_cast<float>(inverse ? row(i)[j] : product * row(j)[i]);
      });
    }
  }

 private:
  NBLA_INLINE double* row(int64_t i) const { return a_ + i * n_; }

  NBLA_INLINE static void exchange(double& a, double& b) {
    const double first = a;
    a = b;
    b = first;
  }

  // Row i -= factor * row k, from column `first` on.
  NBLA_INLINE void subtract(int64_t i, double factor, int64_t k, int64_t first) const {
    double* const to = row(i) + first;
    const double* const from = row(k) + first;
    team_.for_each(n_ - first, [=](int64_t j) { to[j] -= factor * from[j]; });
  }

  NBLA_INLINE void set(int64_t i, int64_t j, double value) const {
    team_.for_each(1, [&](int64_t) { row(i)[j] = value; });
  }

  // Brings the largest element of column k, or a NaN, up to the diagonal. Returns -1 if rows changed places.
  NBLA_INLINE double raise_pivot(int64_t k) const {
    int64_t best = k;
    for (int64_t i = k + 1; i < n_; ++i) {
      if (::fabs(row(i)[k]) > ::fabs(row(best)[k]) || row(i)[k] != row(i)[k]) best = i;
    }
    team_.for_each(1, [&](int64_t) { pivots_[k] = best; });
    if (best == k) return 1;
    team_.for_each(n_, [&](int64_t j) { exchange(row(k)[j], row(best)[j]); });
    return -1;
  }

  NBLA_INLINE PivotProduct determinant() const {
    PivotProduct result;
    for (int64_t k = 0; k < n_; ++k) {
      const double sign = raise_pivot(k), pivot = row(k)[k];
      result.multiply(sign * pivot);
      for (int64_t i = k + 1; i < n_ && pivot != 0; ++i) subtract(i, row(i)[k] / pivot, k, k + 1);
    }
    return result;
  }

  // Gauss-Jordan. A pivot of zero is replaced by `stand_in`. Returns the determinant.
  NBLA_INLINE PivotProduct invert(double stand_in) const {
    PivotProduct result;
    for (int64_t k = 0; k < n_; ++k) {
      const double sign = raise_pivot(k), pivot = row(k)[k] == 0 ? stand_in : row(k)[k], scale = 1 / pivot;
      result.multiply(sign * pivot);
      set(k, k, 1);
      team_.for_each(n_, [&](int64_t j) { row(k)[j] *= scale; });
      for (int64_t i = 0; i < n_; ++i) {
        if (i == k) continue;
        const double factor = row(i)[k];
        subtract(i, factor, k, 0);
        set(i, k, -factor * scale);
      }
    }
    team_.for_each(n_, [&](int64_t i) {
      for (int64_t k = n_ - 1; k >= 0; --k) exchange(row(i)[k], row(i)[pivots_[k]]);
    });
    return result;
  }

  // Far below what float32 can tell from zero, beside the largest element.
  NBLA_INLINE double negligible() const {
    double largest = 0x1p-126;
    for (int64_t i = 0; i < n_ * n_; ++i) largest = ::fabs(a_[i]) > largest ? ::fabs(a_[i]) : largest;
    return 0x1p-40 * largest;
  }

  const Team& team_;
  int64_t n_;
  double* a_;
  int64_t* pivots_;
};

}  // namespace nbla::kernels
