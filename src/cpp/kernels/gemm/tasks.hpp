// Cutting products into tasks for the thread pool.
#pragma once

#include "core/features.hpp"
#include "core/platform.hpp"
#include "core/thread_pool.hpp"
#include "kernels/gemm/block.hpp"

namespace nbla::kernels::NBLA_ISA {

NBLA_INLINE int64_t l2_floats() { return bounded(cache_sizes().l2, 256 << 10, 2 << 20) / 4; }

// Whether to prefetch operands of this size. From a fast last cache, the processor streams smaller ones by
// itself, and faster without help.
NBLA_INLINE bool exceeds_cache(int64_t floats) {
  return floats > l2_floats() && (floats > 8 * l2_floats() || has_slow_last_cache());
}

// `count` independent outputs of the same size, each to be cut into rectangles.
struct Outputs {
  int64_t count, rows, columns;
  int64_t depth;         // multiply-adds for each element
  int64_t column_unit;   // columns are cut at its multiples
  int64_t most_columns;  // in one task
  int64_t most_rows = INT64_MAX;
  // What a task spends on preparing its operands, as a number of further rows and columns.
  int64_t extra_rows = 12, extra_columns = 8;
};

// Calls task(output, rows, columns) for rectangles that cover the outputs. The cut follows the number of
// threads, so an element's value must not depend on the rectangle that it falls in.
void for_each_rectangle(const Outputs& outputs, FunctionRef<void(int64_t, Range, Range)> task);

// Into how many partial sums to split a sum of `depth` terms whose result has `floats` elements. A small
// result offers few tasks, and a very long sum loses accuracy. It follows from the sizes alone.
int64_t partial_sum_count(int64_t floats, int64_t depth);

// out = epilogue(the sum of `count` dense (rows x columns) matrices, `stride` apart).
void add_partial_sums(const float* partials, int64_t count, int64_t stride, int64_t rows, int64_t columns,
                      float* out, int64_t out_row, const Epilogue& epilogue);

}  // namespace nbla::kernels::NBLA_ISA
