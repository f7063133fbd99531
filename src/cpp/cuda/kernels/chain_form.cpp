#include "cuda/kernels/chain_form.hpp"

#include <bit>

#include "core/integers.hpp"

#include "cuda/block_size.hpp"
#include "ops/base/chain_storage.hpp"

namespace nbla::cuda {
namespace {

using namespace ops;
using hardware::block_size;

static_assert(std::has_unique_object_representations_v<ChainForm>);
static_assert(int(Fold::sum) == int(Reduction::sum) && int(Fold::product) == int(Reduction::product) &&
              int(Fold::max) == int(Reduction::max) && int(Fold::min) == int(Reduction::min));

using Layouts = SmallVector<const Layout*, ChainForm::most_layouts>;

// The order of the largest array, so that neighbouring threads take neighbouring elements.
AxisOrder leading_order(const Call& call, const Shape& shape) {
  for (const auto views : {std::span<const View>(call.out), std::span<const View>(call.in)}) {
    for (const View& view : views) {
      if (view.shape == shape && !view.is_broadcast()) return view.order();
    }
  }
  return iota(shape.ndim());
}

uint8_t number_of(const Layout& layout, Layouts& known) {
  const auto found = std::ranges::find_if(known, [&](const Layout* other) {
    return other->shape == layout.shape && other->strides == layout.strides;
  });
  const int number = found - known.begin();
  if (number == known.size()) known.push_back(&layout);
  return static_cast<uint8_t>(number);
}

// Whether an array stays in place along the innermost loop, or has an aligned vector at each step of it.
bool suits_vectors(const View& view, int layout, const LoopNest& inner, const LoopNest& outer) {
  const int64_t stride = inner.loops.back().strides[layout];
  if (stride != 1) return stride == 0;
  const auto is_aligned = [&](const LoopNest::Loop& loop) {
    return loop.strides[layout] % vector_width == 0;
  };
  return view.offset % vector_width == 0 && std::ranges::all_of(outer.loops, is_aligned) &&
         std::all_of(inner.loops.begin(), inner.loops.end() - 1, is_aligned);
}

// The least power of two that covers `count`, but at most `limit`.
int lanes_for(int64_t count, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(count, 1, limit))));
}

// Neighbouring threads use whole sectors of memory. Beyond that, each has a few terms, so that the totals are
// small beside the data, and there are enough blocks to fill a GPU.
void share_out_reduction(ChainGrid& grid, bool terms_are_neighbours) {
  constexpr int fewest_neighbours = 16, terms_per_lane = 8;
  const int64_t wanted_lanes = grid.terms / terms_per_lane;
  grid.term_lanes =
      terms_are_neighbours
          ? std::max(lanes_for(grid.terms, fewest_neighbours), lanes_for(wanted_lanes, block_size))
          : lanes_for(wanted_lanes, block_size / lanes_for(grid.kept, fewest_neighbours));
  grid.kept_lanes = lanes_for(grid.kept, block_size / grid.term_lanes);
  const int64_t kept_blocks = std::max<int64_t>(ceil_div(grid.kept, grid.kept_lanes), 1);
  grid.kept_blocks = Divisor(kept_blocks);
  grid.neighbours = Divisor(terms_are_neighbours ? grid.term_lanes : grid.kept_lanes);
  grid.parts = std::max<int64_t>(
      std::min(wanted_lanes / grid.term_lanes, most_kept_blocks_with_parts / kept_blocks), 1);
}

}  // namespace

ChainLaunch::ChainLaunch(const Chain& chain, const Call& views) {
  Shape shape;
  for (const View& view : views.in) broadcast_into(shape, view.shape);
  form.inputs = views.in.size();
  form.outputs = views.out.size();
  form.reduces = chain.reduces();
  const int arrays = form.inputs + form.outputs;
  const auto view_of = [&](int k) -> const View& {
    return k < form.inputs ? views.in[k] : views.out[k - form.inputs];
  };

  Layouts layouts;
  for (int k = 0; k < arrays; ++k) {
    const Chain::Output role = k < form.inputs ? Chain::Output{k} : chain.outputs[k - form.inputs];
    form.arrays[k] = {number_of(view_of(k), layouts),
                      static_cast<uint8_t>(role.value),
                      view_of(k).dtype == DType::float16,
                      view_of(k).dtype == bfloat16_bits,
                      false,
                      static_cast<Fold>(role.reduction)};
  }
  NBLA_REQUIRE(layouts.size() <= ChainForm::most_layouts, "the outputs of a chain must share their layouts");
  form.layouts = layouts.size();

  IntList walked_axes, kept_axes;
  form.terms_are_neighbours = true;
  for (const int64_t axis : leading_order(views, shape)) {
    const bool is_walked = !form.reduces || chain.reduced_axes.contains(axis);
    (is_walked ? walked_axes : kept_axes).push_back(axis);
    if (shape[axis] > 1) form.terms_are_neighbours = is_walked;
  }
  LoopNest walked(shape, walked_axes, layouts.data(), layouts.size());
  LoopNest kept(shape, kept_axes, layouts.data(), layouts.size());

  LoopNest& inner = form.terms_are_neighbours ? walked : kept;
  const LoopNest& outer = form.terms_are_neighbours ? kept : walked;
  bool has_vectors = !inner.loops.empty() && inner.loops.back().size % vector_width == 0;
  for (int k = 0; k < arrays && has_vectors; ++k)
    has_vectors = suits_vectors(view_of(k), form.arrays[k].layout, inner, outer);
  form.width = has_vectors ? vector_width : 1;
  if (has_vectors) {
    LoopNest::Loop& innermost = inner.loops.back();
    innermost.size /= vector_width;
    for (int64_t& stride : innermost.strides) stride *= vector_width;
    for (int k = 0; k < arrays; ++k) form.arrays[k].is_spread = innermost.strides[form.arrays[k].layout] == 0;
  }

  form.walked_loops = walked.loops.size();
  for (const LoopNest* const nest : {&walked, &kept}) {
    for (int level = nest->loops.size() - 1; level >= 0; --level, ++form.loops) {
      call.sizes[form.loops] = Divisor(nest->loops[level].size);
      std::ranges::copy(nest->loops[level].strides, call.strides[form.loops]);
    }
  }

  ChainGrid& grid = call.grid;
  grid.kept = kept.count();
  grid.terms = walked.count();
  if (form.reduces) {
    share_out_reduction(grid, form.terms_are_neighbours);
  } else {
    grid.parts = grid.kept_lanes = 1;
    grid.term_lanes = lanes_for(grid.terms, block_size);
  }
}

int64_t ChainLaunch::blocks() const {
  const ChainGrid& grid = call.grid;
  return form.reduces ? grid.kept_blocks.value() * grid.parts : ceil_div(grid.terms, grid.threads());
}

int64_t ChainLaunch::partial_bytes() const {
  if (call.grid.parts == 1) return 0;
  const int64_t totals =
      std::ranges::count_if(form.arrays, [](ChainArray a) { return a.fold != Fold::none; });
  return totals * call.grid.parts * call.grid.kept * form.width * sizeof(double);
}

}  // namespace nbla::cuda
