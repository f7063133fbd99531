// Running totals, extremes, sorting and searching along one axis.
#include "cuda/kernels/lines.hpp"

#include "cuda/kernel.hpp"
#include "cuda/launch.hpp"
#include "kernels/range.hpp"
#include "ops/lines.hpp"
#include "ops/ranking.hpp"
#include "ops/scans.hpp"
#include "schema/extremes.hpp"
#include "schema/search.hpp"
#include "schema/sorting.hpp"

namespace nbla::cuda {
namespace {

using kernels::Lines, kernels::lesser;

NBLA_DEVICE int64_t start_of(const Lines& lines, int64_t line) {
  return line / lines.inner * lines.length * lines.inner + line % lines.inner;
}

template <class Args>
void scan_lines(Gpu& gpu, const Args& args, const Call& call) {
  const Lines lines = lines_along(call.in[0], args.axis);
  const kernels::Scan scan = describe_scan(args, call);
  float* const y = call.out[0].data();
  for_each(gpu, lines.outer * lines.inner, [=] NBLA_DEVICE(int64_t line) {
    double state = scan.terms ? 0 : 1;
    for (int64_t i = 0; i < lines.length; ++i) {
      const int64_t at = start_of(lines, line) + (scan.reverse ? lines.length - 1 - i : i) * lines.inner;
      const double before = state;
      if (scan.factors) state = scan.step<true, false>(state, at);
      if (scan.terms) state = scan.step<false, true>(state, at);
      y[at] = static_cast<float>(scan.exclusive ? before : state);
    }
  });
}

// In descending order, the least key is that of the first NaN, or else of the first largest value.
void find_extremes(Gpu& gpu, const schema::ArgExtreme& args, const Call& call) {
  const Lines lines = lines_along(call.in[0], args.axis);
  const float sign = args.largest ? 1 : -1, *const all_x = call.in[0].data();
  int64_t* const index = call.out[0].data<int64_t>();
  const int64_t shared_length = lines.inner < 32 ? lines.length : 1;  // or else lines are the neighbours
  for_each_team(gpu, lines.outer * lines.inner, shared_length,
                [=] NBLA_DEVICE(int64_t line, const Team& team) {
                  const float* const x = all_x + start_of(lines, line);
                  const SortKey least = team.reduce(
                      lines.length, ~SortKey{0},
                      [&](int64_t i) { return sort_key(sign * x[i * lines.inner], i, true); },
                      [](SortKey a, SortKey b) { return a < b ? a : b; });
                  team.for_each(1, [&](int64_t) { index[line] = position_of(least); });
                });
}

void sort_rows(Gpu& gpu, const schema::ArgSort& args, const Call& call) {
  const Tensor sorted = sorted_keys(gpu, call.in[0], args.descending);
  const SortKey* const keys = sorted.data<SortKey>();
  const int64_t length = call.in[0].shape.dim(-1), count = args.count;
  int64_t* const positions = call.out[0].data<int64_t>();
  for_each(gpu, call.out[0].shape.count(),
           [=] NBLA_DEVICE(int64_t i) { positions[i] = position_of(keys[i / count * length + i % count]); });
}

void search_rows(Gpu& gpu, const schema::SearchSorted& args, const Call& call) {
  const int64_t length = call.in[0].shape.dim(-1), queries = call.in[1].shape.dim(-1);
  const float *const sequences = call.in[0].data(), *const values = call.in[1].data();
  float* const places = call.out[0].data();
  const bool right = args.right;
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    places[i] = static_cast<float>(sorted_place(sequences + i / queries * length, length, values[i], right));
  });
}

}  // namespace

// A merge sort. No two keys are equal, so each finds its place by counting the lesser ones in the other run.
Tensor sorted_keys(Gpu& gpu, const View& rows, bool descending) {
  const int64_t count = rows.shape.count(), length = rows.shape.dim(-1);
  Tensor keys = gpu.temporary(rows.shape, DType::uint64), spare = gpu.temporary(rows.shape, DType::uint64);
  const float* const x = rows.data();
  SortKey* const unsorted = keys.data<SortKey>();
  for_each(gpu, count, [=] NBLA_DEVICE(int64_t i) { unsorted[i] = sort_key(x[i], i % length, descending); });
  for (int64_t run = 1; run < length; run *= 2, std::swap(keys, spare)) {
    const SortKey* const from = keys.data<SortKey>();
    SortKey* const to = spare.data<SortKey>();
    for_each(gpu, count, [=] NBLA_DEVICE(int64_t i) {
      const int64_t column = i % length, row = i - column, own = column & -run, other = own ^ run;
      const int64_t before = count_before(from + row + lesser(other, length), lesser(run, length - other),
                                          [&](SortKey key) { return key < from[i]; });
      to[row + (own & ~run) + (column - own) + before] = from[i];
    });
  }
  return keys;
}

NBLA_DEVICE_KERNEL(CumSum, scan_lines<schema::CumSum>)
NBLA_DEVICE_KERNEL(CumProd, scan_lines<schema::CumProd>)
NBLA_DEVICE_KERNEL(Recurrence, scan_lines<schema::Recurrence>)
NBLA_DEVICE_KERNEL(ArgExtreme, find_extremes)
NBLA_DEVICE_KERNEL(ArgSort, sort_rows)
NBLA_DEVICE_KERNEL(SearchSorted, search_rows)

}  // namespace nbla::cuda
