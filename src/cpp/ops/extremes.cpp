#include "schema/extremes.hpp"

#include "ops/lines.hpp"
#include "ops/normalization.hpp"
#include "schema/softmax.hpp"

namespace nbla::ops {
namespace {

template <class Args, bool largest>
struct Extreme : Composite<Args> {
  int visible_outputs(int) const override { return this->with_index && !this->only_index ? 2 : 1; }

  Values expand(const Values& in) const override {
    const Value& x = in[0];
    const IntList over = x.shape().axes(this->axes, "axis");
    NBLA_REQUIRE(x.shape().permuted(over).count() > 0, "x {} has no elements along the axes {}", x.shape(),
                 over);
    // In long rows a position costs little more to find than a value, and the gradient then needs nothing
    // else.
    const bool by_position = over == IntList{x.ndim() - 1} && x.dim(-1) >= 128;
    Value index;
    if (by_position || this->with_index || this->only_index) {
      index = emit(schema::ArgExtreme{.axis = -1, .largest = largest}, Merger(x.shape(), over).merge(x));
    }
    const auto values = [&] {
      const Value extremes = by_position ? emit(schema::PickLabel{.axis = -1}, x, index)
                                         : emit(schema::ExtremeOver{.axes = over, .largest = largest}, x);
      return without_axes(extremes, over, this->keep_dims);
    };
    const auto positions = [&] {
      return without_axes(reshape(index, with_unit_axes(x.shape(), over)), over, this->keep_dims);
    };
    Values results = values_or_positions(*this, values, positions);
    if (by_position) results.push_back(index);
    return results;
  }
};

}  // namespace

struct ArgExtreme : Kernel<schema::ArgExtreme> {
  Types infer(const Values& in) const override {
    const int along = in[0].shape().axis(axis);
    NBLA_REQUIRE(in[0].dim(along) > 0, "x {} has no elements along axis {}", in[0].shape(), axis);
    check_line_length(in[0].dim(along));
    return {{in[0].shape().with_dim(along, 1), DType::int64}};
  }
  void arrange(Arrangement& a) const override { follow_first_input(a); }
  void run(const Call& call) const override {
    kernels::arg_extreme(lines_along(call.in[0], axis), largest, call.in[0].data(),
                         call.out[0].data<int64_t>());
  }
};
NBLA_DEFINE_OP(ArgExtreme)

struct ExtremeOver : Definition<schema::ExtremeOver, ChainOp> {
  Chain steps;

  void prepare() { steps = reduction_chain(largest ? Reduction::max : Reduction::min, axes); }
  const Chain& chain() const override { return steps; }

  // Of equal elements, the first gets the whole gradient.
  void grad(Grad& g) const override {
    const Merger merger(g.input_shape(0), axes);
    const Value lines = merger.merge(g.input(0));
    const Value index = emit(schema::ArgExtreme{.axis = -1, .largest = largest}, lines);
    const schema::PlaceAtLabel place{.axis = -1, .classes = lines.dim(-1)};
    g.add(0, merger.unmerge(emit(place, reshape(g.dy(), index.shape()), index)));
  }
};
NBLA_DEFINE_OP(ExtremeOver)

using Max = Extreme<schema::Max, true>;
NBLA_DEFINE_OP(Max)

using Min = Extreme<schema::Min, false>;
NBLA_DEFINE_OP(Min)

}  // namespace nbla::ops
