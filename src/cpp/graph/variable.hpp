#pragma once

#include "core/nd_array.hpp"

namespace nbla {

// The slot that a graph variable points at: a shape, with data and a gradient. Unlinked twins share it.
class Variable {
 public:
  explicit Variable(core::Shape shape) : data_(std::make_shared<NdArray>(std::move(shape))) {}
  explicit Variable(NdArrayPtr data) : data_(std::move(data)) {}

  const core::Shape& shape() const { return data_->shape(); }
  const NdArrayPtr& data() const { return data_; }
  const NdArrayPtr& grad();

  // These rebind without a copy. The array must have the variable's shape.
  void set_data(NdArrayPtr data);
  void set_grad(NdArrayPtr grad);

  // Keeps the contents if the size stays; another size needs `force`.
  void reset_shape(const core::Shape& shape, bool force);

  // How many graph variables point here.
  int graph_variables = 0;

 private:
  NdArrayPtr data_;
  NdArrayPtr grad_;  // made on first use
};
using VariablePtr = std::shared_ptr<Variable>;

}  // namespace nbla
