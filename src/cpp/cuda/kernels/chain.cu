// Every elementwise op, fused chain and reduction is this one kernel.
//
// The axes are either kept or walked. A thread has one position on the kept axes, and takes every `parts`-th
// position on the walked ones. With a reduction, the reduced axes are walked, and a second kernel joins the
// totals of the parts in a fixed order. Without one, all axes are walked.
#include "cuda/kernel.hpp"
#include "cuda/kernels/chain_program.hpp"
#include "cuda/launch.hpp"

namespace nbla::cuda {
namespace {

// The outputs share two layouts: one if they are reduced, and one if not.
constexpr int most_layouts = ChainProgram::most_inputs + 2, most_outputs = ChainProgram::most_instructions;

NBLA_DEVICE double combine(Reduction reduction, double a, double b) {
  if (reduction == Reduction::sum) return a + b;
  return reduction == Reduction::product
             ? a * b
             : (reduction == Reduction::max ? max(Real(a), Real(b)) : min(Real(a), Real(b))).raw;
}

// The loops over the walked axes and then those over the kept ones, each innermost first.
struct Loops {
  int layouts = 0, walked = 0, count = 0;
  Divisor sizes[most_indexed_loops];
  int64_t strides[most_indexed_loops][most_layouts] = {};

  void append(const LoopNest& nest) {
    for (int level = nest.loops.size() - 1; level >= 0; --level, ++count) {
      sizes[count] = Divisor(nest.loops[level].size);
      std::ranges::copy(nest.loops[level].strides, strides[count]);
    }
  }

  // Adds to each layout's offset that of iteration `index` of some of the loops.
  NBLA_DEVICE void move(int begin, int end, int64_t index, int64_t* offsets) const {
    for (int level = begin; level < end; ++level) {
      const Divisor::Result step = level + 1 < end ? sizes[level].divide(index) : Divisor::Result{0, index};
      for (int i = 0; i < layouts; ++i) offsets[i] += step.remainder * strides[level][i];
      index = step.quotient;
    }
  }
};

struct Array {
  float* data;
  uint8_t layout;
  uint8_t value;
  Reduction reduction;
};

struct Arrays {
  Loops loops;
  int64_t kept, terms, parts;
  int input_count, output_count;
  Array inputs[ChainProgram::most_inputs], outputs[most_outputs];
  double* partials;  // (reduced outputs, parts, kept), if there are several parts
};

struct RunChain {
  ChainProgram program;
  Arrays arrays;
  bool parts_are_neighbours;
  Divisor neighbours;

  NBLA_DEVICE void operator()(int64_t thread) const {
    const Loops& loops = arrays.loops;
    const auto [slow, fast] = neighbours.divide(thread);
    const int64_t part = parts_are_neighbours ? fast : slow, kept = parts_are_neighbours ? slow : fast;
    int64_t origin[most_layouts];
    for (int i = 0; i < loops.layouts; ++i) origin[i] = 0;
    loops.move(loops.walked, loops.count, kept, origin);

    double totals[most_outputs];
    for (int k = 0; k < arrays.output_count; ++k)
      totals[k] = kernels::identity_of(arrays.outputs[k].reduction);
    for (int64_t term = part; term < arrays.terms; term += elements_at_once * arrays.parts)
      take_elements(term, origin, totals);

    for (int k = 0, reduced = 0; k < arrays.output_count; ++k) {
      const Array& output = arrays.outputs[k];
      if (output.reduction == Reduction::none) continue;
      if (arrays.parts == 1) {
        output.data[origin[output.layout]] = static_cast<float>(totals[k]);
      } else {
        arrays.partials[(reduced++ * arrays.parts + part) * arrays.kept + kept] = totals[k];
      }
    }
  }

  // All is read before anything is written, so an output may be an input's memory.
  NBLA_DEVICE void take_elements(int64_t first, const int64_t* origin, double* totals) const {
    const Loops& loops = arrays.loops;
    int64_t offsets[elements_at_once][most_layouts];
    Register registers[ChainProgram::most_values];
    int used = 0;
    for (int e = 0; e < elements_at_once; ++e) {
      // Past the end, the last element is repeated.
      used += first + e * arrays.parts < arrays.terms;
      for (int i = 0; i < loops.layouts; ++i) offsets[e][i] = origin[i];
      loops.move(0, loops.walked, first + (used - 1) * arrays.parts, offsets[e]);
    }
    for (int k = 0; k < arrays.input_count; ++k) {
      const Array& input = arrays.inputs[k];
      for (int e = 0; e < elements_at_once; ++e) registers[k][e] = input.data[offsets[e][input.layout]];
    }
    program.run(registers);
    for (int k = 0; k < arrays.output_count; ++k) {
      const Array& output = arrays.outputs[k];
      for (int e = 0; e < used; ++e) {
        const float value = registers[output.value][e].raw;
        if (output.reduction == Reduction::none) {
          output.data[offsets[e][output.layout]] = value;
        } else {
          totals[k] = combine(output.reduction, totals[k], value);
        }
      }
    }
  }
};

struct JoinParts {
  Loops loops;
  Array output;
  const double* partials;
  int64_t parts, count;

  NBLA_DEVICE void operator()(int64_t kept, const Team& team) const {
    const double total = team.reduce(
        parts, double{kernels::identity_of(output.reduction)},
        [&](int64_t part) { return partials[part * count + kept]; },
        [&](double a, double b) { return combine(output.reduction, a, b); });
    team.for_each(1, [&](int64_t) {
      int64_t offsets[most_layouts] = {};
      loops.move(loops.walked, loops.count, kept, offsets);
      output.data[offsets[output.layout]] = static_cast<float>(total);
    });
  }
};

Shape broadcast_shape(const auto& inputs, const auto& shape_of) {
  Shape shape;
  for (const auto& input : inputs) broadcast_into(shape, shape_of(input));
  return shape;
}

class ChainKernel final : public DeviceKernel {
 public:
  ChainKernel(const Request& request, const ChainProgram& program)
      : DeviceKernel(request), program_(program) {}

  int64_t workspace(const Call& call) const override {
    if (!chain().reduces()) return 0;
    const Arrays arrays = lay_out(call).arrays;
    const int64_t reduced = std::ranges::count_if(
        chain().outputs, [](const Chain::Output& output) { return output.reduction != Reduction::none; });
    return arrays.parts == 1 ? 0 : round_up(reduced * arrays.parts * arrays.kept * sizeof(double), 64);
  }

  void run(const Call& call) const override {
    RunChain body = lay_out(call);
    Arrays& arrays = body.arrays;
    for (int k = 0; k < call.in.size(); ++k) arrays.inputs[k].data = call.in[k].data();
    for (int k = 0; k < call.out.size(); ++k) arrays.outputs[k].data = call.out[k].data();
    arrays.partials = static_cast<double*>(call.workspace);
    for_each(gpu_, arrays.kept * arrays.parts, body);

    const double* partials = arrays.partials;
    for (const Array& output : std::span(arrays.outputs, arrays.output_count)) {
      if (output.reduction == Reduction::none || arrays.parts == 1) continue;
      for_each_team(gpu_, arrays.kept, arrays.parts,
                    JoinParts{arrays.loops, output, partials, arrays.parts, arrays.kept});
      partials += arrays.parts * arrays.kept;
    }
  }

 private:
  const Chain& chain() const { return static_cast<const ChainOp&>(op()).plain_chain(); }

  // The order of the largest array, so that neighbouring threads take neighbouring elements.
  static AxisOrder leading_order(const Call& call, const Shape& shape) {
    for (const auto views : {std::span<const View>(call.out), std::span<const View>(call.in)}) {
      for (const View& view : views) {
        if (view.shape == shape && !view.is_broadcast()) return view.order();
      }
    }
    return iota(shape.ndim());
  }

  // Enough threads to fill a GPU, with enough terms each that their totals are small beside the data. Where
  // terms are neighbours in memory, eight threads share each 32-byte sector.
  static int64_t parts_of_reduction(int64_t kept, int64_t terms, bool terms_are_neighbours) {
    constexpr int64_t enough_threads = 1 << 17, fewest_terms = 16;
    const int64_t wanted = std::max<int64_t>(enough_threads / kept, terms_are_neighbours ? 8 : 1);
    return std::clamp<int64_t>(terms / fewest_terms, 1, wanted);
  }

  // All but the pointers.
  RunChain lay_out(const Call& call) const {
    const Shape shape = broadcast_shape(call.in, [](const View& view) { return view.shape; });
    RunChain body{program_, {}, true, Divisor()};
    Arrays& arrays = body.arrays;

    SmallVector<const Layout*, most_layouts> layouts;
    const auto number_of = [&](const Layout& layout) {
      const auto found = std::ranges::find_if(layouts, [&](const Layout* other) {
        return other->shape == layout.shape && other->strides == layout.strides;
      });
      const int number = found - layouts.begin();
      if (number == layouts.size()) layouts.push_back(&layout);
      return static_cast<uint8_t>(number);
    };
    for (const View& view : call.in) arrays.inputs[arrays.input_count++].layout = number_of(view);
    for (const Chain::Output& output : chain().outputs) {
      const uint8_t layout = number_of(call.out[arrays.output_count]);
      arrays.outputs[arrays.output_count++] = {nullptr, layout, static_cast<uint8_t>(output.value),
                                               output.reduction};
    }
    NBLA_REQUIRE(layouts.size() <= most_layouts, "the outputs of a chain must share their layouts");

    const bool reduces = chain().reduces();
    IntList walked_axes, kept_axes;
    for (const int64_t axis : leading_order(call, shape)) {
      const bool is_walked = !reduces || chain().reduced_axes.contains(axis);
      (is_walked ? walked_axes : kept_axes).push_back(axis);
      if (shape[axis] > 1) body.parts_are_neighbours = is_walked;
    }
    const LoopNest walked(shape, walked_axes, layouts.data(), layouts.size());
    const LoopNest kept(shape, kept_axes, layouts.data(), layouts.size());
    arrays.loops.layouts = layouts.size();
    arrays.loops.walked = walked.loops.size();
    arrays.loops.append(walked);
    arrays.loops.append(kept);

    arrays.kept = kept.count();
    arrays.terms = walked.count();
    arrays.parts = reduces && arrays.kept > 0
                       ? parts_of_reduction(arrays.kept, arrays.terms, body.parts_are_neighbours)
                       : std::max<int64_t>(ceil_div(arrays.terms, elements_at_once), 1);
    body.neighbours = Divisor(body.parts_are_neighbours ? arrays.parts : arrays.kept);
    return body;
  }

  ChainProgram program_;
};

}  // namespace

OpPtr make_chain_kernel(const Request& request) {
  const Chain& chain = static_cast<const ChainOp&>(*request.op).plain_chain();
  const Shape shape = broadcast_shape(request.inputs, [](const Value& value) { return value.shape(); });
  ChainProgram program;
  const bool fits = shape.ndim() - std::ranges::count(shape, 1) <= most_indexed_loops &&
                    chain.outputs.size() <= most_outputs && program.encode(chain);
  return fits ? std::make_shared<ChainKernel>(request, program) : nullptr;
}

}  // namespace nbla::cuda
