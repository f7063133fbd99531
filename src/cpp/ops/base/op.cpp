#include "ops/base/op.hpp"

#include "ops/base/tape.hpp"

namespace nbla::ops {

Types checked_infer(const Op& op, const Values& inputs) {
  Types types = op.infer(inputs);
  for (const TensorType& type : types) type.shape.validate();
  return types;
}

Types CompositeOp::infer(const Values& in) const {
  ShapeBuilder shapes;
  const Builder::Scope scope(shapes);
  Types types;
  for (const Value& output : expand(in)) types.push_back(output.type());
  return types;
}

Reads CompositeOp::grad_reads(const GradQuery& query) const {
  return reads_through([&](const Values& in) { return expand(in); }, query);
}

void CompositeOp::grad(Grad& g) const {
  differentiate_through([&](const Values& in) { return expand(in); }, g);
}

std::optional<Layout> Arrangement::conversion(int index) const {
  const Need& need = needs_[index];
  if (!has_input(index) || need.any_strides) return std::nullopt;
  const Layout& layout = input(index);
  if (need.order.empty() ? layout.is_contiguous() : layout.is_dense_in(need.order)) return std::nullopt;
  return need.order.empty() ? Layout::dense(layout.shape) : Layout::dense(layout.shape, need.order);
}

Layout Arrangement::output(int index) const {
  const Shape& shape = output_shape(index);
  return orders_[index].empty() ? Layout::dense(shape) : Layout::dense(shape, orders_[index]);
}

int64_t Call::elements() const {
  int64_t total = 0;
  for (const View& view : in) total += view.shape.count();
  for (const View& view : out) total += view.shape.count();
  return total;
}

}  // namespace nbla::ops
