// Chains and normalisations, by rows.
#include "core/loop_nest.hpp"
#include "core/thread_pool.hpp"
#include "exec/plan/passes/moments.hpp"
#include "exec/plan/tiles/row_kernel.hpp"
#include "kernels/moments.hpp"
#include "ops/base/chain.hpp"
#include "ops/standardized_rows.hpp"

namespace nbla::exec::plan {
namespace {

using Kind = RowOperand::Kind;

// Its rows are the outermost of the loops that walk all operands.
class ChainRows final : public RowKernel {
 public:
  ChainRows(const KernelCall& call, const LoopNest& nest) : op_(call.op), call_(call.call) {
    rows = nest.loops[0].size;
    for (int i = 0; i < call_.in.size() + call_.out.size(); ++i) {
      View& view = view_of(call_, i);
      const bool is_reduced = reduction_of(i) != Reduction::none;
      view.shape.clear();
      view.strides.clear();
      int64_t span = 1;
      for (const LoopNest::Loop& loop : nest.loops) {
        if (!view.shape.empty()) span += (loop.size - 1) * loop.strides[i];
        view.shape.push_back(is_reduced && loop.strides[i] == 0 ? 1 : loop.size);
        view.strides.push_back(loop.strides[i]);
      }
      const int64_t element = size_of(view.dtype);
      view.offset = 0;
      if (view.strides[0] != 0)
        operands.push_back({Kind::rows, rows, view.strides[0] * element, span * element});
      else
        operands.push_back({is_reduced ? Kind::sum : Kind::whole});
      if (operands.back().kind == Kind::sum) sum_bytes += view.shape.count() * element;
    }
    ignores_cuts = !op().chain().reduces();
  }

  void run(const TileWork& work) const override {
    thread_local Call part;  // It keeps its memory, so that a run allocates nothing.
    part = call_;
    const Scratch terms(sum_bytes);
    for (int i = 0; i < operands.size(); ++i) {
      if (operands[i].kind == Kind::sum) continue;
      view_of(part, i).shape[0] = work.rows.size();
      view_of(part, i).base = work.operands[i];
    }
    const auto total_of_task = [&](int64_t before, int64_t count) {
      return reinterpret_cast<float*>(work.sums) + before * work.tasks + work.task * count;
    };
    for_each_sum([&](int i, int64_t before, int64_t count) {
      view_of(part, i).base = work.adds ? terms.as<float>() + before : total_of_task(before, count);
    });
    const Scratch workspace(op().workspace(part));
    part.workspace = workspace.as<char>();
    op().run(part);
    if (!work.adds) return;
    for_each_sum([&](int i, int64_t before, int64_t count) {
      kernels::tile_kernels().accumulate(reduction_of(i), terms.as<float>() + before,
                                         total_of_task(before, count), count);
    });
  }

  void add_up(const OperandMemory& memory, char* sums, int64_t tasks) const override {
    for_each_sum([&](int i, int64_t before, int64_t count) {
      kernels::combine_partials(reduction_of(i), reinterpret_cast<float*>(sums) + before * tasks, tasks,
                                count, memory.floats(i));
    });
  }

 private:
  const ChainOp& op() const { return static_cast<const ChainOp&>(*op_); }
  static View& view_of(Call& call, int operand) {
    return operand < call.in.size() ? call.in[operand] : call.out[operand - call.in.size()];
  }
  Reduction reduction_of(int operand) const {
    const int output = operand - call_.in.size();
    return output < 0 ? Reduction::none : op().chain().outputs[output].reduction;
  }

  // Calls visit(operand, the floats of the sums before it, its own floats).
  void for_each_sum(FunctionRef<void(int, int64_t, int64_t)> visit) const {
    int64_t before = 0;
    for (int i = call_.in.size(); i < operands.size(); ++i) {
      if (operands[i].kind != Kind::sum) continue;
      const int64_t count = call_.out[i - call_.in.size()].shape.count();
      visit(i, before, count);
      before += count;
    }
  }

  OpPtr op_;
  Call call_;  // with an axis for each loop
};

class MomentsRows final : public RowKernel {
 public:
  explicit MomentsRows(const Call& call) : columns_(call.out[0].shape.count()) {
    rows = call.in[0].shape.count() / columns_;
    operands = {RowOperand::dense(call.in[0], rows), {Kind::sum}, {Kind::sum}};
    ignores_cuts = false;
    sum_bytes = kernels::tally_doubles(columns_) * sizeof(double);
  }

  void run(const TileWork& work) const override {
    kernels::tally_rows(work.operands.floats(0), work.rows.size(), columns_,
                        reinterpret_cast<double*>(work.sums + work.task * sum_bytes), work.adds);
  }
  void add_up(const OperandMemory& memory, char* sums, int64_t tasks) const override {
    kernels::moments_of_tallies(reinterpret_cast<double*>(sums), tasks, columns_, memory.floats(1),
                                memory.floats(2));
  }

 private:
  int64_t columns_;
};

// LayerNorm and its gradient. The first inputs, and all the outputs, have a part for each row.
class StandardizedRows final : public RowKernel {
 public:
  StandardizedRows(const KernelCall& call, int64_t row_count, int inputs_with_rows)
      : op_(call.op), call_(call.call) {
    rows = row_count;
    for (int i = 0; i < call_.in.size(); ++i)
      operands.push_back(i < inputs_with_rows ? RowOperand::dense(call_.in[i], rows) : RowOperand());
    for (const View& output : call_.out) operands.push_back(RowOperand::dense(output, rows));
  }

  void run(const TileWork& work) const override {
    thread_local Call part;
    part = call_;
    for (int i = 0; i < operands.size(); ++i) {
      View& view = i < part.in.size() ? part.in[i] : part.out[i - part.in.size()];
      view.base = work.operands[i];
      view.offset = 0;
      if (operands[i].kind != Kind::rows) continue;
      const int64_t count = view.shape.count() / rows * work.rows.size();
      const int64_t columns = count % view.shape.dim(-1) == 0 ? view.shape.dim(-1) : 1;
      view.shape = {count / columns, columns};
    }
    static_cast<const KernelOp&>(*op_).run(part);
  }

 private:
  OpPtr op_;
  Call call_;
};

}  // namespace

RowKernelPtr chain_by_rows(const KernelCall& call) {
  if (!dynamic_cast<const ChainOp*>(call.op.get())) return nullptr;
  Shape shape;
  SmallVector<const Layout*, 16> layouts;
  for (const View& input : call.call.in) {
    broadcast_into(shape, input.shape);
    layouts.push_back(&input);
  }
  for (const View& output : call.call.out) layouts.push_back(&output);
  const Layout* full = nullptr;
  for (const Layout* layout : layouts) {
    if (std::ranges::any_of(layout->strides, [](int64_t stride) { return stride < 0; })) return nullptr;
    if (layout->shape == shape && !layout->is_broadcast()) full = layout;
  }
  if (!full) return nullptr;
  const LoopNest nest(shape, full->order(), layouts.data(), layouts.size());
  return nest.loops.empty() ? nullptr : std::make_shared<ChainRows>(call, nest);
}

RowKernelPtr normalization_by_rows(const KernelCall& call) {
  if (is_channel_moments(*call.op)) return std::make_shared<MomentsRows>(call.call);
  if (call.op->as<schema::StandardizeRows>())
    return std::make_shared<StandardizedRows>(call, call.call.out[1].shape.count(), 1);
  if (!call.op->as<schema::StandardizeRowsGradient>()) return nullptr;
  // A row is here one of the parts that it sums over.
  constexpr int64_t part = kernels::RowNormalization::rows_per_part;
  const int64_t rows = call.call.out[0].shape[0];
  return rows % part == 0 ? std::make_shared<StandardizedRows>(call, rows / part, 4) : nullptr;
}

}  // namespace nbla::exec::plan
