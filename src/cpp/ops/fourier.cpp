// Complex Fourier transforms of any length, from the kernel for short ones.
#include "schema/fourier.hpp"

#include "core/thread_pool.hpp"
#include "kernels/fourier.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/unit_roots.hpp"
#include "schema/shape.hpp"

namespace nbla::ops {
namespace {

constexpr int64_t longest_short_transform = 2048;  // a vector of such signals fits the second-level cache
constexpr int64_t largest_radix = 127;
constexpr int64_t longest_signal = int64_t{1} << 40;

// What is left of n without its prime factors up to `limit`.
int64_t rough_part(int64_t n, int64_t limit) {
  for (int64_t factor = 2; factor <= limit && n > 1; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n;
}

// The least power of two, or 3 or 5 times one, that is at least n.
int64_t next_fast_length(int64_t n) {
  const auto with = [&](int64_t odd) -> int64_t { return odd * std::bit_ceil<uint64_t>(ceil_div(n, odd)); };
  return std::min({with(1), with(3), with(5)});
}

// Each of these gives `scale` times the transform of x (outer, n, inner, 2) along n.
Value transform(const Value& x, bool inverse, double scale);

// Cooley and Tukey: see the signal as a matrix, transform the columns, twiddle, and transform the rows.
Value in_two_steps(const Value& x, int64_t rows, bool inverse, double scale) {
  const int64_t outer = x.dim(0), n = x.dim(1), inner = x.dim(2), columns = n / rows;
  const Value matrix = reshape(x, {outer, rows, columns * inner, 2});
  if (inner == 1) {  // the kernel can twiddle and transpose as it goes
    const Value twiddles = emit(schema::Twiddles{columns, rows, inverse});
    const Value y = emit(schema::ShortTransform{inverse, 1}, matrix, twiddles);
    return reshape(transform(y, inverse, scale), x.shape());
  }
  Value y = transform(matrix, inverse, 1);
  y = emit(schema::ComplexScale{}, reshape(y, x.shape()), emit(schema::Twiddles{rows, columns, inverse}));
  y = transform(reshape(y, {outer * rows, columns, inner, 2}), inverse, scale);
  return reshape(transpose(reshape(y, {outer, rows, columns, inner, 2}), {0, 2, 1, 3, 4}), x.shape());
}

// Bluestein: 2 k t = k^2 + t^2 - (k - t)^2 makes the transform a convolution with a chirp, which can be done
// at any length that is long enough.
Value as_convolution(const Value& x, bool inverse, double scale) {
  const int64_t n = x.dim(1), size = next_fast_length(2 * n - 1);
  const Value chirp = emit(schema::Chirp{n, n, inverse});
  const Value filter = reshape(emit(schema::Chirp{n, size, !inverse}), {1, size, 1, 2});
  const schema::Unslice pad{{0, 0, 0}, {n, x.dim(2), 2}, {1, 1, 1}, x.shape().with_dim(1, size)};
  Value y = transform(emit(pad, emit(schema::ComplexScale{}, x, chirp)), false, 1);
  y = transform(emit(schema::ComplexScale{}, y, transform(filter, false, 1.0 / size)), true, scale);
  return emit(schema::ComplexScale{}, slice(y, 1, 0, n), chirp);
}

Value transform(const Value& x, bool inverse, double scale) {
  const int64_t n = x.dim(1);
  if (rough_part(n, largest_radix) > 1) return as_convolution(x, inverse, scale);
  if (n <= longest_short_transform) return emit(schema::ShortTransform{inverse, scale}, x);
  int64_t rows = std::min(static_cast<int64_t>(std::sqrt(n)), longest_short_transform);
  while (n % rows) --rows;
  return in_two_steps(x, rows, inverse, scale);
}

void check_signals(const Shape& x) {
  NBLA_REQUIRE(x.ndim() == 4 && x[3] == 2, "x must have shape (outer, length, inner, 2), got {}", x);
}

template <class Args, bool inverse>
struct FourierTransform : Composite<Args> {
  int first_axis(const Shape& x) const { return x.ndim() - 1 - static_cast<int>(this->signal_ndim); }

  Value apply(const Value& x, bool conjugated) const {
    const Shape& shape = x.shape();
    if (shape.count() == 0) return x;
    const int first = first_axis(shape), last = shape.ndim() - 1;
    Value y = x;
    for (int axis = first; axis < last; ++axis) {
      const double n = static_cast<double>(shape[axis]);
      const double scale = this->normalized ? 1 / std::sqrt(n) : inverse ? 1 / n : 1;
      y = reshape(y, {shape.count(0, axis), shape[axis], shape.count(axis + 1, last), 2});
      y = transform(y, inverse != conjugated, scale);
    }
    return reshape(y, shape);
  }

  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(x.ndim() >= 2 && x.dim(-1) == 2, "x must have shape (..., length, 2), got {}", x);
    NBLA_REQUIRE(this->signal_ndim >= 1 && this->signal_ndim < x.ndim(),
                 "signal_ndim must be from 1 to {} for x {}, got {}", x.ndim() - 1, x, this->signal_ndim);
    NBLA_REQUIRE(x.count() <= longest_signal, "x may have at most 2^40 elements, got {}", x);
    return {{x}};
  }
  Values expand(const Values& in) const override {
    infer(in);
    return {apply(in[0], false)};
  }

  // The transposed map is the opposite transform, at this one's scale.
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    if (!Builder::current().differentiable()) return g.add(0, apply(g.dy(), true));
    using Opposite = std::conditional_t<inverse, schema::FFT, schema::IFFT>;
    const Shape& x = g.input_shape(0);
    const double n = static_cast<double>(x.count(first_axis(x), x.ndim() - 1));
    const Value dx = emit(Opposite{this->signal_ndim, this->normalized}, g.dy());
    g.add(0, this->normalized ? dx : dx * (inverse ? 1 / n : n));
  }
};

}  // namespace

using FFT = FourierTransform<schema::FFT, false>;
NBLA_DEFINE_OP(FFT)

using IFFT = FourierTransform<schema::IFFT, true>;
NBLA_DEFINE_OP(IFFT)

struct ShortTransform : Kernel<schema::ShortTransform> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    check_signals(x);
    check_number("the length", x[1], 1, longest_short_transform);
    check_shape("twiddles", in[1], {x[2], x[1], 2});
    NBLA_REQUIRE(!in[1] || x[2] > 1, "twiddles need several signals side by side, got x {}", x);
    return {{in[1] ? x.permuted({0, 2, 1, 3}) : x}};
  }
  int64_t workspace(const Call& call) const override { return round_up(8 * call.in[0].shape[1], 64); }
  void run(const Call& call) const override {
    const Shape& x = call.in[0].shape;
    const float* roots = UnitRoots(x[1]).tabulate(call.workspace);
    const float* twiddles = call.has(1) ? call.in[1].data() : nullptr;
    kernels::fourier_transform({x[0], x[1], x[2], inverse, static_cast<float>(scale), roots, twiddles},
                               call.in[0].data(), call.out[0].data());
  }
};
NBLA_DEFINE_OP(ShortTransform)

struct Twiddles : Kernel<schema::Twiddles> {
  Types infer(const Values&) const override { return {{{rows, columns, 2}}}; }
  void run(const Call& call) const override {
    const UnitRoots roots(rows * columns, inverse);
    parallel_for(rows, 16 * columns, [&](int64_t begin, int64_t end) {
      float* pair = call.out[0].data() + 2 * begin * columns;
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t column = 0; column < columns; ++column, pair += 2) roots.store(row * column, pair);
      }
    });
  }
};
NBLA_DEFINE_OP(Twiddles)

struct Chirp : Kernel<schema::Chirp> {
  Types infer(const Values&) const override {
    check_number("length", length, 1, size);
    return {{{size, 2}}};
  }
  void run(const Call& call) const override {
    const UnitRoots roots(2 * length, inverse);
    float* y = call.out[0].data();
    std::fill(y + 2 * length, y + 2 * size, 0.0f);
    for (int64_t t = 0, square = 0; t < length; ++t) {
      roots.store(square, y + 2 * t);
      if (t > 0 && size > length) roots.store(square, y + 2 * (size - t));
      square += 2 * t + 1;
      if (square >= 2 * length) square -= 2 * length;
    }
  }
};
NBLA_DEFINE_OP(Chirp)

struct ComplexScale : Kernel<schema::ComplexScale> {
  Types infer(const Values& in) const override {
    check_signals(in[0].shape());
    check_count("factors", in[1], 2 * in[0].dim(1));
    return {in[0].type()};
  }
  void run(const Call& call) const override {
    const Shape& x = call.in[0].shape;
    kernels::complex_scale(x[0], x[1], x[2], call.in[0].data(), call.in[1].data(), call.out[0].data());
  }
  bool can_overwrite(int input, int) const override { return input == 0; }
};
NBLA_DEFINE_OP(ComplexScale)

}  // namespace nbla::ops
