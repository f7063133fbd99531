// Ops that only move elements. They work on any dtype.
#include "schema/shape.hpp"

#include "core/copy.hpp"
#include "core/integers.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/slicing.hpp"

namespace nbla::ops {

struct Identity : Viewing<schema::Identity> {
  Types infer(const Values& in) const override { return {in[0].type()}; }
  std::optional<Layout> view(const Layout& in, const Shape&) const override { return in; }
  void grad(Grad& g) const override { g.add(0, g.dy()); }
};
NBLA_DEFINE_OP(Identity)

struct Cast : Kernel<schema::Cast> {
  Types infer(const Values& in) const override {
    NBLA_REQUIRE(dtype >= 0 && dtype < dtype_count, "there is no dtype with the number {}", dtype);
    return {{in[0].shape(), static_cast<DType>(dtype)}};
  }
  void arrange(Arrangement& a) const override {
    a.accept_any(0);
    a.produce(0, a.input(0).order());
  }
  void run(const Call& call) const override { copy(call.in[0], call.out[0]); }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, g.dy()); }
};
NBLA_DEFINE_OP(Cast)

struct Reshape : Viewing<schema::Reshape> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    Shape y = shape;
    const auto open = std::ranges::find(y, -1);
    if (open != y.end()) {
      NBLA_REQUIRE(std::ranges::count(y, -1) == 1, "shape may hold -1 only once, got {}", shape);
      *open = 1;
      y.validate();
      NBLA_REQUIRE(y.count() != 0, "shape cannot hold both 0 and -1, got {}", shape);
      *open = x.count() / y.count();
    }
    y.validate();
    NBLA_REQUIRE(y.count() == x.count(), "shape {} does not fit the {} elements of x {}", shape, x.count(),
                 x);
    return {{y, in[0].dtype()}};
  }
  bool shares_data() const override { return inplace; }
  std::optional<Layout> view(const Layout& in, const Shape& out) const override { return in.reshaped(out); }
  void grad(Grad& g) const override { g.add(0, reshape(g.dy(), g.input_shape(0))); }
};
NBLA_DEFINE_OP(Reshape)

struct Transpose : Viewing<schema::Transpose> {
  IntList permutation(const Shape& x) const {
    IntList result;
    for (const int64_t axis : axes) result.push_back(x.axis(axis, "axes"));
    return result;
  }
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(x.axes(axes).size() == x.ndim(), "axes must name each of the {} axes of x {}, got {}",
                 x.ndim(), x, axes);
    return {{x.permuted(permutation(x)), in[0].dtype()}};
  }
  std::optional<Layout> view(const Layout& in, const Shape&) const override {
    return in.transposed(permutation(in.shape));
  }
  void grad(Grad& g) const override {
    const IntList forward = permutation(g.input_shape(0));
    IntList inverse = forward;
    for (int axis = 0; axis < forward.size(); ++axis) inverse[forward[axis]] = axis;
    g.add(0, transpose(g.dy(), inverse));
  }
};
NBLA_DEFINE_OP(Transpose)

struct Broadcast : Viewing<schema::Broadcast> {
  Types infer(const Values& in) const override {
    Shape y = shape;
    NBLA_REQUIRE(broadcast_into(y, in[0].shape()) && y == shape,
                 "x {} can be stretched only along new leading axes and those of size 1, got shape {}",
                 in[0].shape(), shape);
    return {{y, in[0].dtype()}};
  }
  std::optional<Layout> view(const Layout& in, const Shape& out) const override {
    return in.broadcast_to(out);
  }
  void grad(Grad& g) const override { g.add(0, g.dy()); }
};
NBLA_DEFINE_OP(Broadcast)

Layout sliced(Layout layout, const IntList& starts, const IntList& stops, const IntList& steps) {
  const int first = layout.shape.ndim() - starts.size();
  for (int i = 0; i < starts.size(); ++i) {
    const int64_t size = layout.shape[first + i];
    const int64_t step = std::clamp(steps[i], -size - 1, size + 1);
    const int64_t low = step < 0 ? -1 : 0;
    const auto bound = [&](int64_t index) {
      return std::clamp(index < 0 ? index + size : index, low, size + low);
    };
    const int64_t start = bound(starts[i]), stop = bound(stops[i]);
    const int64_t distance = std::max<int64_t>(step < 0 ? start - stop : stop - start, 0);
    layout = layout.sliced(first + i, start, ceil_div(distance, std::abs(step)), step);
  }
  return layout;
}

static Shape sliced_shape(const Shape& x, const IntList& start, const IntList& stop, const IntList& step) {
  NBLA_REQUIRE(start.size() == stop.size() && start.size() == step.size() && start.size() <= x.ndim(),
               "start {}, stop {} and step {} must have one length, at most the rank of x {}", start, stop,
               step, x);
  NBLA_REQUIRE(!step.contains(0), "step must not hold 0, got {}", step);
  return sliced(Layout::dense(x), start, stop, step).shape;
}

struct Slice : Viewing<schema::Slice> {
  Types infer(const Values& in) const override {
    return {{sliced_shape(in[0].shape(), start, stop, step), in[0].dtype()}};
  }
  std::optional<Layout> view(const Layout& in, const Shape&) const override {
    return sliced(in, start, stop, step);
  }
  void grad(Grad& g) const override {
    g.add(0, emit(schema::Unslice{start, stop, step, g.input_shape(0)}, g.dy()));
  }
};
NBLA_DEFINE_OP(Slice)

struct Unslice : Kernel<schema::Unslice> {
  Types infer(const Values& in) const override {
    Shape(shape).validate();
    const Shape part = sliced_shape(shape, start, stop, step);
    NBLA_REQUIRE(in[0].shape() == part, "x must have the slice's shape {}, got {}", part, in[0].shape());
    return {{shape}};
  }
  void arrange(Arrangement& a) const override {
    a.accept_any(0);
    a.produce(0, a.input(0).order());
  }
  void run(const Call& call) const override {
    const View& y = call.out[0];
    if (call.in[0].shape != y.shape) fill(y, 0);
    copy(call.in[0], y.with(sliced(y, start, stop, step)));
  }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override { g.add(0, emit(schema::Slice{start, stop, step}, g.dy())); }
};
NBLA_DEFINE_OP(Unslice)

struct Concatenate : Kernel<schema::Concatenate> {
  Types infer(const Values& in) const override {
    const int along = in[0].shape().axis(axis);
    TensorType y{in[0].shape().with_dim(along, 0), in[0].dtype()};
    const Shape rest = y.shape;
    for (int i = 0; i < in.size(); ++i) {
      NBLA_REQUIRE(in[i].ndim() == rest.ndim() && in[i].shape().with_dim(along, 0) == rest,
                   "all inputs must have equal sizes except on axis {}, but x[0] is {} and x[{}] is {}", axis,
                   in[0].shape(), i, in[i].shape());
      y.shape[along] += in[i].dim(along);
      y.shape.validate();
      if (in[i].dtype() != y.dtype) y.dtype = DType::float32;
    }
    return {y};
  }
  void arrange(Arrangement& a) const override {
    // The first order that is not the logical one wins, so that channels-last spreads.
    AxisOrder order = a.input(0).order();
    for (int i = 0; i < a.input_count(); ++i) {
      a.accept_any(i);
      if (std::ranges::is_sorted(order)) order = a.input(i).order();
    }
    a.produce(0, order);
  }
  void run(const Call& call) const override {
    const View& y = call.out[0];
    const int along = y.shape.axis(axis);
    int64_t position = 0;
    for (const View& x : call.in) {
      const View part = y.with(y.sliced(along, position, x.shape[along]));
      // State that grows in place is the start of its own result.
      if (x.bytes() != part.bytes()) copy(x, part);
      position += x.shape[along];
    }
  }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    const int along = g.output_shape().axis(axis);
    int64_t position = 0;
    for (int i = 0; i < g.inputs.size(); ++i) {
      const int64_t size = g.input_shape(i)[along];
      if (g.wants(i)) g.add(i, slice(g.dy(), along, position, size));
      position += size;
    }
  }
};
NBLA_DEFINE_OP(Concatenate)

struct Stack : Composite<schema::Stack> {
  Values expand(const Values& in) const override {
    const int64_t rank = in[0].ndim() + 1;
    NBLA_REQUIRE(axis >= -rank && axis < rank, "axis must be from {} to {} for inputs of shape {}, got {}",
                 -rank, rank - 1, in[0].shape(), axis);
    const int along = static_cast<int>(axis < 0 ? axis + rank : axis);
    Shape layer = in[0].shape();
    layer.insert(along, 1);
    Values layers;
    for (int i = 0; i < in.size(); ++i) {
      NBLA_REQUIRE(in[i].shape() == in[0].shape(),
                   "all inputs must have one shape, but x[0] is {} and x[{}] is {}", in[0].shape(), i,
                   in[i].shape());
      layers.push_back(reshape(in[i], layer));
    }
    return {concatenate(layers, along)};
  }
  // One op, so that the next order of gradient does not fill a whole array for each input.
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    const Values parts = emit_all(schema::Split{.axis = axis}, {g.dy()});
    for (int i = 0; i < parts.size(); ++i) g.add(i, parts[i]);
  }
};
NBLA_DEFINE_OP(Stack)

struct Split : Composite<schema::Split> {
  Types infer(const Values& in) const override {
    constexpr int64_t most_parts = 1 << 20;
    TensorType part = in[0].type();
    const int along = part.shape.axis(axis);
    const int64_t count = part.shape[along];
    NBLA_REQUIRE(count >= 1 && count <= most_parts, "axis {} of x {} must have a size from 1 to {}", axis,
                 part.shape, most_parts);
    part.shape.erase(along);
    return Types(count, part);
  }
  Values expand(const Values& in) const override {
    Values parts;
    for (const TensorType& part : infer(in)) {
      parts.push_back(reshape(slice(in[0], in[0].shape().axis(axis), parts.size(), 1), part.shape));
    }
    return parts;
  }
  // One pass, where the slices' own rules would each fill a whole array.
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    Values parts;
    for (int i = 0; i < g.output_count(); ++i) parts.push_back(g.dy(i));
    g.add(0, emit_all(schema::Stack{.axis = axis}, parts)[0]);
  }
};
NBLA_DEFINE_OP(Split)

struct Scalar : Kernel<schema::Scalar> {
  Types infer(const Values&) const override { return {TensorType{}}; }
  void run(const Call& call) const override { *call.out[0].data() = static_cast<float>(val); }
};
NBLA_DEFINE_OP(Scalar)

struct Constant : Composite<schema::Constant> {
  Types infer(const Values&) const override { return {{shape}}; }
  Values expand(const Values&) const override { return {broadcast(emit(schema::Scalar{.val = val}), shape)}; }
};
NBLA_DEFINE_OP(Constant)

}  // namespace nbla::ops
