// Softmax and layer normalisation: a team for each dense row.
#include "cuda/kernel.hpp"
#include "cuda/kernels/floats.hpp"
#include "cuda/launch.hpp"
#include "cuda/real.hpp"
#include "formulas/normalization.hpp"
#include "kernels/range.hpp"
#include "ops/standardized_rows.hpp"
#include "schema/softmax.hpp"

namespace nbla::cuda {
namespace {

template <class Args, bool logarithm>
void softmax(Gpu& gpu, const Args& args, const Call& call) {
  const int64_t columns = call.in[0].shape.dim(args.axis);
  const Floats all_x(call.in[0]), all_y(call.out[0]);
  for_each_team(
      gpu, call.in[0].shape.count() / columns, columns, [=] NBLA_DEVICE(int64_t row, const Team& team) {
        const Floats x = all_x + row * columns, y = all_y + row * columns;
        // A NaN need not win here: it spoils the sum.
        const float top = team.reduce(
            columns, -__builtin_inff(), [&](int64_t i) { return x[i]; },
            [](float a, float b) { return ::fmaxf(a, b); });
        // In double, the peak's 1 does not round the small terms away.
        const double total = sum_over(team, columns, [&](int64_t i) { return double{::expf(x[i] - top)}; });
        const float correction = static_cast<float>(logarithm ? ::log(total) : 1 / total);
        team.for_each(columns, [&](int64_t i) {
          y.set(i, logarithm ? x[i] - top - correction : ::expf(x[i] - top) * correction);
        });
      });
}

void standardize_rows(Gpu& gpu, const schema::StandardizeRows& args, const Call& call) {
  const kernels::RowStandardization a = describe_rows(args, call);
  const Floats all_x(call.in[0]), y(call.out[0]);
  for_each_team(gpu, a.rows, a.columns, [=] NBLA_DEVICE(int64_t row, const Team& team) {
    const Floats x = all_x + row * a.columns;
    // About the first element, so that a large offset does not swallow the digits of the sum.
    const float mean = x[0] + sum_over(team, a.columns, [&](int64_t i) { return x[i] - x[0]; }) / a.columns;
    const float variance =
        sum_over(team, a.columns, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / a.columns;
    const float inverse = 1 / ::sqrtf(variance + a.eps);
    team.for_each(a.columns, [&](int64_t i) {
      const float scale = a.gamma ? a.gamma[i] : 1, shift = a.beta ? a.beta[i] : 0;
      y.set(row * a.columns + i, formulas::Normalize().value<Real>(x[i], mean, inverse, scale, shift).raw);
      if (i > 0) return;
      a.mean[row] = mean;
      a.variance[row] = variance;
    });
  });
}

void standardize_rows_gradient(Gpu& gpu, const schema::StandardizeRowsGradient& args, const Call& call) {
  using Arrays = kernels::RowNormalization;
  const Arrays a = describe_rows(args, call);
  const Floats dy(call.in[0]), x(call.in[1]), dx(call.out[0]);
  // These come first, since dx may be dy.
  for_each(gpu, call.out[1].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    const int64_t first = i / a.columns * Arrays::rows_per_part, column = i % a.columns;
    float dbeta = 0, dgamma = 0;
    for (int64_t row = first; row < kernels::lesser(first + Arrays::rows_per_part, a.rows); ++row) {
      const int64_t at = row * a.columns + column;
      dbeta += dy[at];
      dgamma += dy[at] * ((x[at] - a.mean[row]) * a.r[row]);
    }
    a.dbeta[i] = dbeta;
    a.dgamma[i] = dgamma;
  });
  for_each_team(gpu, a.rows, a.columns, [=] NBLA_DEVICE(int64_t row, const Team& team) {
    const int64_t first = row * a.columns;
    const auto h = [&](int64_t i) { return dy[first + i] * a.gamma[i]; };
    const auto n = [&](int64_t i) { return (x[first + i] - a.mean[row]) * a.r[row]; };
    const float mean_h = sum_over(team, a.columns, h) / a.columns;
    const float mean_hn = sum_over(team, a.columns, [&](int64_t i) { return h(i) * n(i); }) / a.columns;
    team.for_each(a.columns, [&](int64_t i) {
      dx.set(first + i, Arrays::gradient<Real>(a.r[row], h(i), n(i), mean_h, mean_hn).raw);
    });
  });
}

}  // namespace

NBLA_DEVICE_KERNEL(Softmax, softmax<schema::Softmax, false>)
NBLA_DEVICE_KERNEL(LogSoftmax, softmax<schema::LogSoftmax, true>)
NBLA_DEVICE_KERNEL(StandardizeRows, standardize_rows)
NBLA_DEVICE_KERNEL(StandardizeRowsGradient, standardize_rows_gradient)

}  // namespace nbla::cuda
