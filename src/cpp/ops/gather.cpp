// Gathers and scatters. Each checks its shapes, and then is a Take or a Put.
#include "schema/gather.hpp"

#include "ops/base/expressions.hpp"
#include "ops/take.hpp"
#include "schema/shape.hpp"

namespace nbla::ops {
namespace {

Shape around(const Shape& shape, int axis) {
  return {shape.count(0, axis), shape[axis], shape.count(axis + 1, shape.ndim())};
}

Value gather(const Value& x, const Value& indices, int axis, int batch_axes) {
  const Shape &from = x.shape(), &index = indices.shape();
  const Shape picks = index.slice(batch_axes, index.ndim());
  const Value y = emit(schema::Take{.strict = true}, reshape(x, around(from, axis)),
                       reshape(indices, {index.count(0, batch_axes), picks.count(), 1}));
  return reshape(y, from.slice(0, axis) + picks + from.slice(axis + 1, from.ndim()));
}

// The rows that `indices` selects in an array of `shape`.
Value locate(const Value& indices, const Shape& shape) {
  NBLA_REQUIRE(indices.ndim() >= 1 && indices.dim(0) <= shape.ndim(),
               "indices must have shape (axes, ...), with at most {} axes for an array of shape {}, got {}",
               shape.ndim(), shape, indices.shape());
  return emit(schema::Locate{shape.slice(0, indices.dim(0)), true}, indices);
}

}  // namespace

struct Embed : Composite<schema::Embed> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(in[1].ndim() >= 1, "w must have shape (rows, ...), got {}", in[1].shape());
    return {gather(in[1], in[0], 0, 0)};
  }
};
NBLA_DEFINE_OP(Embed)

struct Gather : Composite<schema::Gather> {
  Values expand(const Values& in) const override {
    const Shape &x = in[0].shape(), &indices = in[1].shape();
    const int along = x.axis(axis);
    const int64_t batch = batch_dims < 0 ? batch_dims + indices.ndim() : batch_dims;
    NBLA_REQUIRE(batch >= 0 && batch <= std::min(along, indices.ndim()),
                 "batch_dims must be at most axis, {}, and the rank of Indices {}, got {}", along, indices,
                 batch_dims);
    NBLA_REQUIRE(x.slice(0, batch) == indices.slice(0, batch),
                 "x {} and Indices {} must agree on their first {} axes", x, indices, batch);
    return {gather(in[0], in[1], along, batch)};
  }
};
NBLA_DEFINE_OP(Gather)

struct GatherNd : Composite<schema::GatherNd> {
  Values expand(const Values& in) const override {
    const Value positions = locate(in[1], in[0].shape());
    return {take_rows(in[0], in[1].dim(0), positions)};
  }
};
NBLA_DEFINE_OP(GatherNd)

struct ScatterNd : Composite<schema::ScatterNd> {
  Values expand(const Values& in) const override {
    const Value &data = in[0], &indices = in[1], &out = in[2];
    const Shape y = out ? out.shape() : Shape(shape);
    y.validate();
    Value positions = locate(indices, y);
    const int axes = indices.dim(0);
    const Shape selected = positions.shape() + y.slice(axes, y.ndim());
    NBLA_REQUIRE(data.shape() == selected, "indices {} select {} from shape {}, but data is {}",
                 indices.shape(), selected, y, data.shape());
    if (!add && selected.count() > 0) positions = emit(schema::KeepLast{y.count(0, axes)}, positions);
    return {put_rows(data, positions, out, y, axes, add)};
  }
  Updates updates() const override { return {{.input = 2, .output = 0}}; }
};
NBLA_DEFINE_OP(ScatterNd)

struct ScatterAdd : Composite<schema::ScatterAdd> {
  Values expand(const Values& in) const override {
    const Shape &x0 = in[0].shape(), &indices = in[1].shape(), &x1 = in[2].shape();
    const int along = x0.axis(axis), rank = x0.ndim();
    NBLA_REQUIRE(indices.ndim() == rank && x1.ndim() == rank,
                 "x0 {}, indices {} and x1 {} must have one rank", x0, indices, x1);
    Value terms = in[2];
    for (int i = 0; i < rank; ++i) {
      NBLA_REQUIRE(indices[i] <= x1[i] && (i == along || indices[i] <= x0[i]),
                   "indices {} must fit within x1 {} and, except on axis {}, within x0 {}", indices, x1, axis,
                   x0);
      terms = slice(terms, i, 0, indices[i]);
    }
    const Shape reached = indices.with_dim(along, x0[along]), flat = around(indices, along);
    const Value base = reached == x0 ? reshape(in[0], around(x0, along)) : Value();
    const Value sums = reshape(
        emit(schema::Put{x0[along], true, true}, reshape(terms, flat), reshape(in[1], flat), base), reached);
    if (base) return {sums};
    return {in[0] + emit(schema::Unslice{IntList(rank, 0), reached, IntList(rank, 1), x0}, sums)};
  }
};
NBLA_DEFINE_OP(ScatterAdd)

struct OneHot : Composite<schema::OneHot> {
  Values expand(const Values& in) const override {
    NBLA_REQUIRE(in[0].ndim() >= 1 && in[0].dim(-1) == shape.size(),
                 "x must have shape (..., {}), an index for each axis of shape {}, got {}", shape.size(),
                 shape, in[0].shape());
    const Value positions = emit(schema::Locate{shape, false}, move_axis(in[0], -1, 0));
    const Shape column{positions.shape().count(), 1, 1};
    const Value y = emit(schema::Put{Shape(shape).count(), false, false}, constant(column, 1),
                         reshape(positions, column));
    return {reshape(y, positions.shape() + shape)};
  }
};
NBLA_DEFINE_OP(OneHot)

}  // namespace nbla::ops
