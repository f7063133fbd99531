// Ops that repeat or mirror an array. All are made of views.
#include "schema/repetition.hpp"

#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {

// Each repeated axis gets one before it, along which x is broadcast; then the pairs are merged.
struct Tile : Composite<schema::Tile> {
  Values expand(const Values& in) const override {
    const int rank = std::max(in[0].ndim(), reps.size());
    const Shape x = Shape(rank - in[0].ndim(), 1) + in[0].shape();
    const Shape counts = Shape(rank - reps.size(), 1) + reps;
    Shape once, repeated, y;
    for (int axis = 0; axis < rank; ++axis) {
      NBLA_REQUIRE(counts[axis] >= 1, "reps must be at least 1, got {}", reps);
      if (counts[axis] > 1) once.push_back(1);
      if (counts[axis] > 1) repeated.push_back(counts[axis]);
      once.push_back(x[axis]);
      repeated.push_back(x[axis]);
    }
    repeated.validate();
    for (int axis = 0; axis < rank; ++axis) y.push_back(counts[axis] * x[axis]);
    return {reshape(broadcast(reshape(in[0], once), repeated), y)};
  }
};
NBLA_DEFINE_OP(Tile)

struct Flip : Viewing<schema::Flip> {
  Types infer(const Values& in) const override {
    for (const int64_t axis : axes) in[0].shape().axis(axis, "axes");
    return {in[0].type()};
  }
  // As in nnabla, an axis that is named twice is flipped once.
  std::optional<Layout> view(const Layout& in, const Shape& shape) const override {
    Layout layout = in;
    for (int axis = 0; axis < shape.ndim(); ++axis) {
      if (shape[axis] > 1 && (axes.contains(axis) || axes.contains(axis - shape.ndim())))
        layout = layout.sliced(axis, shape[axis] - 1, shape[axis], -1);
    }
    return layout;
  }
  void grad(Grad& g) const override { g.add(0, emit(schema::Flip{axes}, g.dy())); }
};
NBLA_DEFINE_OP(Flip)

struct BroadcastTo : Composite<schema::BroadcastTo> {
  Values expand(const Values& in) const override {
    const Shape &x = in[0].shape(), &y = in[1].shape();
    const int spare = x.ndim() - y.ndim();
    const int64_t first = axis < 0 ? spare : axis;
    NBLA_REQUIRE(first >= 0 && first <= spare && x.slice(first, first + y.ndim()) == y,
                 "the shape of y {} must be part of that of x {}, at axis {}", y, x, axis);
    return {broadcast(reshape(in[1], y + IntList(spare - first, 1)), x)};
  }
};
NBLA_DEFINE_OP(BroadcastTo)

struct Meshgrid : Composite<schema::Meshgrid> {
  Values expand(const Values& in) const override {
    const auto axis_of = [&](int i) { return ij_indexing || i > 1 || in.size() == 1 ? i : 1 - i; };
    Shape grid(in.size(), 1);
    for (int i = 0; i < in.size(); ++i) {
      NBLA_REQUIRE(in[i].ndim() == 1, "each input must have one axis, but x[{}] is {}", i, in[i].shape());
      grid[axis_of(i)] = in[i].dim(0);
    }
    Values coordinates;
    for (int i = 0; i < in.size(); ++i) {
      const Shape line = Shape(in.size(), 1).with_dim(axis_of(i), in[i].dim(0));
      coordinates.push_back(broadcast(reshape(in[i], line), grid));
    }
    return coordinates;
  }
};
NBLA_DEFINE_OP(Meshgrid)

}  // namespace nbla::ops
