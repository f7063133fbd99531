// A kernel call whose work falls into rows, and which says what a range of them needs of each operand. A row
// is a row of a matrix, a pixel, a row of an image or a sample: whatever lies outermost in memory.
#pragma once

#include "exec/plan/plan.hpp"
#include "kernels/range.hpp"
#include "kernels/tile_products.hpp"

namespace nbla::exec::plan {

using kernels::Range;

// How a call sees one of its inputs or outputs.
struct RowOperand {
  enum class Kind {
    whole,  // every tile reads all of it, like weights
    rows,
    sum,  // over all rows
  };

  Kind kind = Kind::whole;
  int64_t rows = 0, row_bytes = 0;  // the latter from one row to the next
  int64_t span_bytes = 0;           // from a row's first byte to its last
  bool has_halo = false;            // adjacent tiles need some of the same rows

  static RowOperand dense(const View& view, int64_t rows) {
    const int64_t bytes = view.shape.count() / rows * size_of(view.dtype);
    return {Kind::rows, rows, bytes, bytes};
  }
};

// Where the inputs are, and then the outputs. Those that have rows start at the first row that is needed.
struct OperandMemory : SmallVector<char*, 32> {
  float* floats(int operand) const { return reinterpret_cast<float*>((*this)[operand]); }
};

// One call's work on one tile.
struct TileWork {
  Range rows;
  OperandMemory operands;
  const float* prepared;  // by `prepare`
  char* sums;             // `sum_bytes` for each task
  int64_t task, tasks;
  bool adds;  // to the sums of the task's earlier tiles
  kernels::PrefetchList upcoming;
};

class RowKernel {
 public:
  virtual ~RowKernel() = default;

  // The rows of an operand that some rows of the work need. With a window, those are whole samples or lie
  // within one.
  virtual Range rows_of(int /*operand*/, Range work) const { return work; }
  // An estimate for one core, if small tiles cost more than their share. Infinite if it cannot run on these.
  virtual double cycles(Range) const { return 0; }
  // What it needs in the cache besides its operands' rows.
  virtual int64_t resident_bytes(Range) const { return prepared_bytes + sum_bytes; }

  // Before the tiles and after them, on all threads. The first gives the packed weights, if it has any, for
  // which it may use `prepared_bytes` of room.
  virtual const float* prepare(const OperandMemory&, float* /*room*/) const { return nullptr; }
  virtual void add_up(const OperandMemory&, char* /*sums*/, int64_t /*tasks*/) const {}
  // On the calling thread.
  virtual void run(const TileWork& work) const = 0;

  int64_t rows = 0;
  int64_t samples = 0;  // if a window slides along the rows of each
  int64_t granule = 1;  // a sample is cut at multiples of so many rows
  SmallVector<RowOperand, 8> operands;
  bool ignores_cuts = true;  // no bit of a result depends on where the tiles begin
  int64_t prepared_bytes = 0, sum_bytes = 0;
  double prefetching_work = 0;  // the multiplications during which it fetches `upcoming`
  const char* algorithm = nullptr;
};

using RowKernelPtr = std::shared_ptr<const RowKernel>;

// Each gives null unless the call is of its kind, and its layouts allow it.
RowKernelPtr chain_by_rows(const KernelCall& call);
RowKernelPtr normalization_by_rows(const KernelCall& call);
RowKernelPtr product_by_rows(const KernelCall& call);
RowKernelPtr window_by_rows(const KernelCall& call);

}  // namespace nbla::exec::plan
