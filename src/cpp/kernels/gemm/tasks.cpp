#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// In vector multiply-adds: the least that is worth handing to another core, and the size from which a
// thread's share is cut further, so that the others can make up for a slow one.
constexpr double least_task = 1 << 14, ample_task = 1 << 21;
// An interrupt is noticed between bundles of tasks, so they are about this long at most.
constexpr double longest_bundle = 1 << 28;

// Cores run at unequal speeds, so the last one ends about this share of a task after the others.
constexpr double lag = 0.2;

struct Grid {
  int64_t row_parts, column_parts;
  int64_t rounds = 0;    // of a task for each thread
  double task_time = 0;  // in elements, with the extra rows and columns

  double time() const { return rounds * task_time; }
  double time_with_lag() const { return (rounds + lag) * task_time; }
};

// The grid of about `wanted` tasks that `threads` finish soonest.
Grid best_grid(const Outputs& outputs, Grid least, int64_t wanted, int64_t threads) {
  const int64_t units = ceil_div(outputs.columns, outputs.column_unit);
  Grid best{least.row_parts, least.column_parts, 1, __builtin_inf()};
  for (int64_t columns = least.column_parts; columns <= lesser(units, least.column_parts + wanted);
       ++columns) {
    const int64_t in_row = outputs.count * columns, fewest = greater(least.row_parts, wanted / in_row);
    for (int64_t cut = fewest; cut <= greater(least.row_parts, ceil_div(wanted, in_row)) + 1; ++cut) {
      const int64_t rows = lesser(cut, outputs.rows);
      const double height = ceil_div(outputs.rows, rows) + outputs.extra_rows;
      const double width = ceil_div(units, columns) * outputs.column_unit + outputs.extra_columns;
      const Grid grid{rows, columns, ceil_div(in_row * rows, threads), height * width};
      if (grid.time() < best.time()) best = grid;
    }
  }
  return best;
}

// Each further round of tasks lessens the lag, and prepares the operands more often.
Grid grid_for_threads(const Outputs& outputs, Grid least, int64_t most_rounds, int64_t threads) {
  Grid best = best_grid(outputs, least, threads, threads);
  for (int64_t rounds = 2; rounds <= most_rounds; ++rounds) {
    const Grid grid = best_grid(outputs, least, rounds * threads, threads);
    if (grid.time_with_lag() < best.time_with_lag()) best = grid;
  }
  return best;
}

}  // namespace

void for_each_rectangle(const Outputs& outputs, FunctionRef<void(int64_t, Range, Range)> task) {
  const int64_t unit = outputs.column_unit;
  Grid grid{ceil_div(outputs.rows, outputs.most_rows),
            ceil_div(outputs.columns, greater(1, outputs.most_columns / unit) * unit)};
  const double work = static_cast<double>(outputs.count) * (outputs.rows + outputs.extra_rows) *
                      ceil_div(outputs.columns, lanes) * (outputs.depth + 8);
  const int64_t threads = bounded(static_cast<int64_t>(work / least_task), 1, thread_count());
  if (threads > 1) {
    const int64_t most_rounds = bounded(static_cast<int64_t>(work / threads / ample_task), 1, 4);
    grid = grid_for_threads(outputs, grid, most_rounds, threads);
  }
  const int64_t for_interrupts = static_cast<int64_t>(work / longest_bundle);
  const int64_t for_each_array =
      lesser(ceil_div(for_interrupts, outputs.count * grid.column_parts), outputs.rows / 512);
  grid.row_parts = greater(grid.row_parts, for_each_array);
  // Whole tiles are faster, but in short pieces they leave the tasks uneven.
  const int64_t row_cut = outputs.rows >= 32 * row_unit * grid.row_parts ? row_unit : 1;
  const int64_t each = grid.row_parts * grid.column_parts, count = outputs.count * each;
  const auto run = [&](Range indices) {
    for (int64_t index = indices.begin; index < indices.end; ++index) {
      task(index / each, piece(outputs.rows, grid.row_parts, index % each / grid.column_parts, row_cut),
           piece(outputs.columns, grid.column_parts, index % grid.column_parts, unit));
    }
  };
  const int64_t bundles = lesser(count, greater(threads == 1 ? 1 : 32 * threads, for_interrupts));
  if (bundles == 1) return run({0, count});
  parallel_tasks(bundles, [&](int64_t bundle) { run(piece(count, bundles, bundle)); });
}

int64_t partial_sum_count(int64_t floats, int64_t depth) {
  constexpr int64_t least_depth = 1024, most_depth = 1 << 16, most_floats = 1 << 19, most_parts = 64;
  const int64_t for_threads = lesser(depth / least_depth, most_floats / greater(floats, 1));
  const int64_t limit = lesser(most_parts, greater(for_threads, depth / most_depth));
  int64_t parts = 1;  // a power of two, which shares out evenly most often
  while (2 * parts <= limit) parts *= 2;
  return parts;
}

void add_partial_sums(const float* partials, int64_t count, int64_t stride, int64_t rows, int64_t columns,
                      float* out, int64_t out_row, const Epilogue& epilogue) {
  parallel_for(rows, count * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for_each_vector(columns, [&](int64_t column, int64_t n) {
        Vec sum = 0;
        for (int64_t i = 0; i < count; ++i)
          sum += Vec::load(partials + i * stride + row * columns + column, n);
        Finisher(epilogue, column, n).store(sum, out, row * out_row + column);
      });
    }
    activate(epilogue, out + begin * out_row, end - begin, columns, out_row);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
