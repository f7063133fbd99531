#include "ops/base/chain_runner.hpp"

#include "core/copy.hpp"
#include "core/loop_nest.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/chain_storage.hpp"

namespace nbla::ops {
namespace {

using kernels::Tile;
using Loop = LoopNest::Loop;
using Offsets = SmallVector<int64_t, 16>;

// So many tiles are added up in float; the partial sums that this leaves are added up in double.
constexpr int64_t tiles_per_part = 64;

bool is_narrow(const View& array) { return array.dtype == DType::float16 || array.dtype == bfloat16_bits; }

// How the shape is cut. A tile is `height` rows of `width` columns from two inner loops. The other loops and
// the grid of tiles are sorted into those that the reduced outputs keep and those that they sum over.
// Arrays are numbered inputs first, then outputs; two more "arrays" count rows and columns.
struct ChainTiling {
  ChainTiling(const Chain& chain, const Call& call) : arrays(call.in.size() + call.out.size()) {
    SmallVector<const Layout*, 16> layouts;
    for (const View& input : call.in) {
      layouts.push_back(&input);
      broadcast_into(shape, input.shape);
    }
    for (const View& output : call.out) layouts.push_back(&output);
    for (int i = 0; i < call.out.size(); ++i) {
      if (chain.outputs[i].reduction != Reduction::none) a_reduced_output = call.in.size() + i;
    }
    if (shape.count() == 0) return;
    LoopNest nest(shape, walking_order(layouts), layouts.data(), arrays);
    choose_tile(nest);
    for (Loop& loop : nest.loops) add_loop(std::move(loop), 0, 0);
    add_loop(grid_loop(rows, height), height, 0);
    add_loop(grid_loop(columns, width), 0, width);
    parts = ceil_div(summed.count(), tiles_per_part);
  }

  bool sums_over(const Loop& loop) const {
    return a_reduced_output >= 0 && loop.strides[a_reduced_output] == 0;
  }
  // Where a whole tile comes to one number, a total is the list of those numbers. That saves a pass over it.
  bool totals_are_lists() const {
    return !summed.loops.empty() && sums_over(columns) && (height == 1 || sums_over(rows));
  }
  bool is_flat(int array) const {
    return (width == 1 || columns.strides[array] == 1) && (height == 1 || rows.strides[array] == width);
  }

  int arrays;
  int a_reduced_output = -1;
  Shape shape;
  Loop rows{}, columns{};
  int64_t height = 1, width = 1;
  LoopNest kept{arrays + 2}, summed{arrays + 2};
  int64_t parts = 1;

 private:
  // That of a full-sized array, an output if there is one.
  AxisOrder walking_order(const SmallVector<const Layout*, 16>& layouts) const {
    for (int i = layouts.size() - 1; i >= 0; --i) {
      if (layouts[i]->shape == shape && !layouts[i]->is_broadcast()) return layouts[i]->order();
    }
    return iota(shape.ndim());
  }

  void choose_tile(LoopNest& nest) {
    columns = nest.take_innermost();
    int level = nest.loops.size() - 1;
    if (level > 0 && columns.size * nest.loops[level].size < tile_floats / 8) {
      level = static_cast<int>(std::ranges::max_element(nest.loops, {}, &Loop::size) - nest.loops.begin());
    }
    rows = nest.take(level);
    width = std::min(columns.size, tile_floats);
    height = std::min(rows.size, tile_floats / width);
    // Long rows that lie apart are better read where they are than gathered.
    for (int i = 0; i < arrays && width >= tile_floats / 4; ++i) {
      if (columns.strides[i] == 1 && rows.strides[i] != 0 && rows.strides[i] != width) height = 1;
    }
  }

  static Loop grid_loop(Loop loop, int64_t step) {
    loop.size = ceil_div(loop.size, step);
    for (int64_t& stride : loop.strides) stride *= step;
    return loop;
  }

  void add_loop(Loop loop, int64_t row_step, int64_t column_step) {
    if (loop.size == 1) return;
    loop.strides.push_back(row_step);
    loop.strides.push_back(column_step);
    (sums_over(loop) ? summed : kept).loops.push_back(std::move(loop));
  }
};

// Where each value of the chain is held, in tiles of one thread's scratch memory.
struct Registers {
  static constexpr int in_array = -1;

  Registers(const Chain& chain, const Call& call, const ChainTiling& tiling)
      : of_value(chain.inputs + chain.instructions.size(), in_array) {
    SmallVector<int, 64> last_use(of_value.size(), 0);
    for (int i = 0; i < chain.instructions.size(); ++i) {
      for (const int operand : chain.instructions[i].operands) last_use[operand] = i;
    }
    array_of_value.resize(of_value.size(), -1);
    for (int i = 0; i < chain.inputs; ++i) {
      if (tiling.is_flat(i) && !is_narrow(call.in[i]))
        array_of_value[i] = i;
      else
        of_value[i] = count++;
    }
    for (int i = 0; i < chain.outputs.size(); ++i) {
      const auto [value, reduction] = chain.outputs[i];
      last_use[value] = chain.instructions.size();
      of_total.push_back(reduction == Reduction::none ? in_array : count++);
      const bool direct = reduction == Reduction::none && value >= chain.inputs &&
                          tiling.is_flat(chain.inputs + i) && !is_narrow(call.out[i]);
      if (direct) array_of_value[value] = chain.inputs + i;
    }
    SmallVector<int, 16> free;
    for (int i = 0; i < chain.instructions.size(); ++i) {
      for (const int operand : chain.instructions[i].operands) {
        const bool done = operand >= chain.inputs && last_use[operand] == i && of_value[operand] != in_array;
        if (done && !free.contains(of_value[operand])) free.push_back(of_value[operand]);
      }
      if (array_of_value[chain.inputs + i] >= 0) continue;
      if (free.empty()) free.push_back(count++);
      of_value[chain.inputs + i] = free.back();
      free.pop_back();
    }
  }

  SmallVector<int, 64> of_value, array_of_value;
  SmallVector<int, 16> of_total;  // the running total of each reduced output
  int count = 0;
};

// One thread's share of a run.
class Worker {
 public:
  Worker(const Chain& chain, const Call& call, const ChainTiling& tiling, const Registers& registers)
      : chain_(chain),
        call_(call),
        tiling_(tiling),
        registers_(registers),
        scratch_(registers.count * tile_floats * sizeof(float)),
        gathered_(chain.inputs, no_offset) {
    for (const View& input : call.in) arrays_.push_back(is_narrow(input) ? nullptr : input.data());
    for (const View& output : call.out) arrays_.push_back(is_narrow(output) ? nullptr : output.data());
    for (const int number : registers.of_value) values_.push_back(number < 0 ? nullptr : tile(number));
    for (const Chain::Instruction& instruction : chain.instructions) loops_.push_back(instruction.loop());
    if (chain.centered_sums && !tiling.summed.loops.empty() && !tiling.totals_are_lists()) {
      centered_sums_ = &*chain.centered_sums;
      loops_[centered_sums_->centered - chain.inputs] = nullptr;
      loops_[chain.outputs[centered_sums_->products].value - chain.inputs] = nullptr;
    }
  }

  // Items are numbered by part, then by kept tile.
  void run(int64_t begin, int64_t end) {
    const int64_t kept_count = tiling_.kept.count();
    Offsets origin(tiling_.arrays + 2, 0);
    LoopNest::Cursor kept(tiling_.kept, begin % kept_count, origin.data());
    for (int64_t item = begin; item < end; ++item, kept.advance()) {
      if (tiling_.a_reduced_output < 0)
        compute_tile(origin.data());
      else
        compute_part(item / kept_count, origin);
    }
  }

 private:
  static constexpr int64_t no_offset = INT64_MIN;

  float* tile(int number) const { return scratch_.as<float>() + number * tile_floats; }

  Tile tile_at(const int64_t* offsets) const {
    return {std::min(tiling_.height, tiling_.rows.size - offsets[tiling_.arrays]),
            std::min(tiling_.width, tiling_.columns.size - offsets[tiling_.arrays + 1])};
  }

  kernels::TileStrides strides(int array) const {
    return {tiling_.rows.strides[array], tiling_.columns.strides[array]};
  }

  // Returns the number of elements.
  int64_t compute_tile(const int64_t* offsets) {
    const Tile size = tile_at(offsets);
    const int64_t count = size.rows * size.columns;
    for (int value = 0; value < values_.size(); ++value) {
      const int array = registers_.array_of_value[value];
      if (array >= 0)
        values_[value] = arrays_[array] + offsets[array];
      else if (value < chain_.inputs)
        gather(value, offsets[value], size);
    }
    scatter_values(0, chain_.inputs, offsets, size);  // An instruction may overwrite an input.
    for (int i = 0; i < loops_.size(); ++i) {
      if (!loops_[i]) continue;
      const Chain::Instruction& instruction = chain_.instructions[i];
      const float* operands[kernels::max_formula_inputs];
      for (int k = 0; k < instruction.operands.size(); ++k) operands[k] = values_[instruction.operands[k]];
      loops_[i](instruction.formula, operands, values_[chain_.inputs + i], count);
    }
    scatter_values(chain_.inputs, values_.size(), offsets, size);
    return count;
  }

  // Stores the elementwise outputs whose values are numbered from `first` up to `end`.
  NBLA_INLINE void scatter_values(int first, int end, const int64_t* offsets, Tile size) {
    for (int i = 0; i < chain_.outputs.size(); ++i) {
      const auto [value, reduction] = chain_.outputs[i];
      const int array = chain_.inputs + i;
      if (value < first || value >= end) continue;
      if (reduction != Reduction::none || registers_.array_of_value[value] == array) continue;
      if (arrays_[array])
        tiles_.scatter(size, values_[value], arrays_[array] + offsets[array], strides(array));
      else
        scatter_narrowing(size, values_[value], call_.out[i], offsets[array], strides(array));
    }
  }

  // An operand that repeats from tile to tile, such as a scale for each channel, is spread out only once.
  void gather(int input, int64_t offset, Tile size) {
    if (gathered_[input] == offset) return;
    if (arrays_[input])
      tiles_.gather(size, arrays_[input] + offset, strides(input), values_[input]);
    else
      gather_widening(size, call_.in[input], offset, strides(input), values_[input]);
    const bool whole = size.rows == tiling_.height && size.columns == tiling_.width;
    gathered_[input] = whole ? offset : no_offset;
  }

  void accumulate_centered(const Chain::CenteredSums& sums, int64_t count) {
    const int weights = chain_.outputs[sums.sums].value;
    kernels::accumulate_centered(weights == sums.centered ? nullptr : values_[weights], values_[sums.x],
                                 values_[sums.center], tile(registers_.of_total[sums.sums]),
                                 tile(registers_.of_total[sums.products]), count);
  }

  void compute_part(int64_t part, const Offsets& origin) {
    const int64_t first = part * tiles_per_part,
                  last = std::min(first + tiles_per_part, tiling_.summed.count());
    Offsets offsets = origin;
    LoopNest::Cursor summed(tiling_.summed, first, offsets.data());
    const bool single = tiling_.summed.loops.empty();
    Tile size = tile_at(origin.data());
    if (tiling_.sums_over(tiling_.rows)) size.rows = tiling_.height;
    if (tiling_.sums_over(tiling_.columns)) size.columns = tiling_.width;
    const bool by_numbers = tiling_.totals_are_lists();
    if (by_numbers) size = {1, last - first};
    for (int64_t step = first; step < last; ++step, summed.advance()) {
      const int64_t count = compute_tile(offsets.data());
      for (int i = 0; i < chain_.outputs.size() && !single; ++i) {
        const auto [value, reduction] = chain_.outputs[i];
        if (reduction == Reduction::none) continue;
        float* const total = tile(registers_.of_total[i]);
        if (by_numbers) {
          tiles_.fold(reduction, {1, count}, values_[value], total + (step - first), {0, 0});
          continue;
        }
        if (step == first) std::fill_n(total, size.rows * size.columns, kernels::identity_of(reduction));
        if (!centered_sums_ || (i != centered_sums_->sums && i != centered_sums_->products))
          tiles_.accumulate(reduction, values_[value], total, count);
      }
      if (centered_sums_) accumulate_centered(*centered_sums_, count);
    }
    float* partials = static_cast<float*>(call_.workspace);
    for (int i = 0; i < chain_.outputs.size(); ++i) {
      const auto [value, reduction] = chain_.outputs[i];
      if (reduction == Reduction::none) continue;
      const int array = chain_.inputs + i;
      const int64_t count = call_.out[i].shape.count();
      float* const target = tiling_.parts == 1 ? arrays_[array] : partials + part * count;
      tiles_.fold(reduction, size, single ? values_[value] : tile(registers_.of_total[i]),
                  target + origin[array], strides(array));
      if (tiling_.parts > 1) partials += tiling_.parts * count;
    }
  }

  const Chain& chain_;
  const Call& call_;
  const ChainTiling& tiling_;
  const Registers& registers_;
  const kernels::TileKernels tiles_ = kernels::tile_kernels();
  Scratch scratch_;
  SmallVector<float*, 16> arrays_;  // null for those of 16 bits
  SmallVector<float*, 64> values_;
  SmallVector<kernels::FormulaLoop, 48> loops_;  // null for those that `centered_sums_` stands in for
  const Chain::CenteredSums* centered_sums_ = nullptr;
  Offsets gathered_;
};

void combine_parts(const Chain& chain, const Call& call, int64_t parts) {
  const float* partials = static_cast<const float*>(call.workspace);
  for (int i = 0; i < chain.outputs.size(); ++i) {
    if (chain.outputs[i].reduction == Reduction::none) continue;
    const int64_t count = call.out[i].shape.count();
    kernels::combine_partials(chain.outputs[i].reduction, partials, parts, count, call.out[i].data());
    partials += parts * count;
  }
}

// One formula over arrays that are all laid out alike needs no tiles.
bool run_flat(const Chain& chain, const Call& call) {
  if (chain.instructions.size() != 1 || call.out.size() != 1 || chain.reduces()) return false;
  const View& out = call.out[0];
  const auto alike = [&](const View& in) {
    return in.shape == out.shape && in.strides == out.strides && !is_narrow(in);
  };
  if (!std::ranges::all_of(call.in, alike) || !out.is_dense() || is_narrow(out)) return false;
  const Chain::Instruction& instruction = chain.instructions[0];
  const kernels::FormulaLoop loop = instruction.loop();
  const int64_t count = out.shape.count();
  parallel_for(
      ceil_div(count, tile_floats), tile_floats * (call.in.size() + 1), [&](int64_t begin, int64_t end) {
        const int64_t first = begin * tile_floats;
        const float* operands[kernels::max_formula_inputs];
        for (int k = 0; k < instruction.operands.size(); ++k)
          operands[k] = call.in[instruction.operands[k]].data() + first;
        loop(instruction.formula, operands, out.data() + first, std::min(end * tile_floats, count) - first);
      });
  return true;
}

}  // namespace

int64_t chain_workspace(const Chain& chain, const Call& call) {
  const ChainTiling tiling(chain, call);
  int64_t floats = 0;
  for (int i = 0; i < chain.outputs.size() && tiling.parts > 1; ++i) {
    if (chain.outputs[i].reduction != Reduction::none) floats += tiling.parts * call.out[i].shape.count();
  }
  return floats * sizeof(float);
}

void run_chain(const Chain& chain, const Call& call) {
  if (run_flat(chain, call)) return;
  const ChainTiling tiling(chain, call);
  if (tiling.shape.count() == 0) {
    for (int i = 0; i < call.out.size(); ++i)
      fill(call.out[i], kernels::identity_of(chain.outputs[i].reduction));
    return;
  }
  const Registers registers(chain, call, tiling);
  const int64_t tiles_per_item = std::min(tiling.summed.count(), tiles_per_part);
  const int64_t item_cost = tiles_per_item * tiling.height * tiling.width * (chain.instructions.size() + 1);
  parallel_for(tiling.parts * tiling.kept.count(), item_cost,
               [&](int64_t begin, int64_t end) { Worker(chain, call, tiling, registers).run(begin, end); });
  if (tiling.parts > 1) combine_parts(chain, call, tiling.parts);
}

}  // namespace nbla::ops
