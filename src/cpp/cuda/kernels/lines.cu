// Running totals, extremes, sorting and searching along one axis.
#include "cuda/kernels/lines.hpp"

#include <cmath>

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

// A long line is cut into runs, so that few lines still fill a GPU. A run takes a state s to a s + b.
struct ScanRuns {
  // Beyond this and its inverse, the product of a run's factors may have lost digits on the way.
  static constexpr double least_factor = 1e-290;

  struct Effect {
    double factor, term;
  };

  NBLA_DEVICE int64_t position(int64_t line, int64_t step) const {
    return start_of(lines, line) + (scan.reverse ? lines.length - 1 - step : step) * lines.inner;
  }

  // Gives the state after the run, and calls visit(position, state before, state after) for each step.
  template <class Visit>
  NBLA_DEVICE double walk(int64_t line, int64_t run, double state, const Visit& visit) const {
    const int64_t first = run * run_length, stride = scan.reverse ? -lines.inner : lines.inner;
    int64_t at = position(line, first);
    for (int64_t left = lesser(run_length, lines.length - first); left > 0; --left, at += stride) {
      const double before = state;
      if (scan.factors) state = scan.step<true, false>(state, at);
      if (scan.terms) state = scan.step<false, true>(state, at);
      visit(at, before, state);
    }
    return state;
  }

  // The factor is NaN if it left the range of double, where the state itself need not.
  NBLA_DEVICE Effect effect_of(int64_t line, int64_t run) const {
    double factor = 1;
    const double term = walk(line, run, 0, [&](int64_t at, double, double) {
      if (scan.factors) factor *= scan.factors[at];
      if (!(::fabs(factor) > least_factor && ::fabs(factor) < 1 / least_factor)) factor = __builtin_nan("");
    });
    return {factor, term};
  }

  NBLA_DEVICE double first_state() const { return scan.terms ? 0 : 1; }

  Lines lines;
  kernels::Scan scan;
  int64_t line_count, runs, run_length;
};

// The state before each run, as (runs, lines).
void find_first_states(Gpu& gpu, const ScanRuns& cut, double* states, double* factors) {
  for_each(gpu, cut.runs * cut.line_count, [=] NBLA_DEVICE(int64_t i) {
    const ScanRuns::Effect effect = cut.effect_of(i % cut.line_count, i / cut.line_count);
    factors[i] = effect.factor;
    states[i] = effect.term;
  });
  for_each(gpu, cut.line_count, [=] NBLA_DEVICE(int64_t line) {
    double state = cut.first_state();
    for (int64_t run = 0, i = line; run < cut.runs; ++run, i += cut.line_count) {
      const double term = states[i];
      states[i] = state;
      // Adding a zero for no terms would lose the sign of a zero.
      const double scaled = factors[i] * state, after = cut.scan.terms ? scaled + term : scaled;
      state = factors[i] == factors[i] ? after : cut.walk(line, run, state, [](int64_t, double, double) {});
    }
  });
}

void scan_in_runs(Gpu& gpu, const ScanRuns& cut, const double* states, float* y) {
  for_each(gpu, cut.runs * cut.line_count, [=] NBLA_DEVICE(int64_t i) {
    cut.walk(i % cut.line_count, i / cut.line_count, states ? states[i] : cut.first_state(),
             [&](int64_t at, double before, double after) {
               y[at] = static_cast<float>(cut.scan.exclusive ? before : after);
             });
  });
}

template <class Args>
class ScanKernel final : public DeviceKernel {
 public:
  using DeviceKernel::DeviceKernel;

  static OpPtr make(const Request& request) { return std::make_shared<ScanKernel>(request); }

  int64_t workspace(const Call& call) const override {
    const ScanRuns cut = cut_of(call);
    return cut.runs == 1 ? 0 : round_up(2 * cut.runs * cut.line_count * sizeof(double), memory_alignment);
  }

  void run(const Call& call) const override {
    ScanRuns cut = cut_of(call);
    cut.scan = describe_scan(*op().template as<Args>(), call);
    double* const states = cut.runs == 1 ? nullptr : static_cast<double*>(call.workspace);
    if (states) find_first_states(gpu_, cut, states, states + cut.runs * cut.line_count);
    scan_in_runs(gpu_, cut, states, call.out[0].data());
  }

 private:
  // A thread walks a run, and one walks the runs of a line, so both are about its root.
  ScanRuns cut_of(const Call& call) const {
    constexpr int64_t enough_lines = 1 << 15, shortest_cut_line = 256;
    const Lines lines = lines_along(call.in[0], op().template as<Args>()->axis);
    const int64_t count = lines.outer * lines.inner;
    if (count >= enough_lines || lines.length < shortest_cut_line) return {lines, {}, count, 1, lines.length};
    const auto run_length = static_cast<int64_t>(std::sqrt(lines.length));
    return {lines, {}, count, ceil_div(lines.length, run_length), run_length};
  }
};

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

NBLA_KERNEL_MAKER(CumSum, ScanKernel<schema::CumSum>::make)
NBLA_KERNEL_MAKER(CumProd, ScanKernel<schema::CumProd>::make)
NBLA_KERNEL_MAKER(Recurrence, ScanKernel<schema::Recurrence>::make)
NBLA_DEVICE_KERNEL(ArgExtreme, find_extremes)
NBLA_DEVICE_KERNEL(ArgSort, sort_rows)
NBLA_DEVICE_KERNEL(SearchSorted, search_rows)

}  // namespace nbla::cuda
