#pragma once

#include "core/nd_array.hpp"

namespace nbla {

class Variable;
using VariablePtr = std::shared_ptr<Variable>;

// The slot that a graph variable points at: a shape, with data and a gradient. Unlinked twins share it.
class Variable {
 public:
  explicit Variable(core::Shape shape = {}) : data_(std::make_shared<NdArray>(std::move(shape))) {}
  explicit Variable(NdArrayPtr data);
  static VariablePtr create(core::Shape shape = {}) { return std::make_shared<Variable>(std::move(shape)); }
  static VariablePtr create(NdArrayPtr data) { return std::make_shared<Variable>(std::move(data)); }

  const core::Shape& shape() const { return data_->shape(); }
  int64_t ndim() const { return data_->ndim(); }
  int64_t size(int64_t axis = -1) const { return data_->size(axis); }
  core::Shape strides() const { return data_->strides(); }
  const NdArrayPtr& data() const { return data_; }
  const NdArrayPtr& grad();

  // These rebind without a copy. The array must have the variable's shape.
  void set_data(NdArrayPtr data);
  void set_grad(NdArrayPtr grad);

  // Keeps the contents if the size stays; another size needs `force`.
  void reset_shape(const core::Shape& shape, bool force);
  void reshape(const core::Shape& shape, bool force) { reset_shape(shape, force); }
  // Another slot over the same data and gradient.
  VariablePtr view() { return view(shape()); }
  VariablePtr view(const core::Shape& shape);

  // See NdArray::cast and NdArray::get.
  template <class T>
  T* cast_data_and_get_pointer(const Context& context, bool write_only = false) {
    return data_->cast(get_dtype<T>(), context, write_only)->template pointer<T>();
  }
  template <class T>
  T* cast_grad_and_get_pointer(const Context& context, bool write_only = false) {
    return grad()->cast(get_dtype<T>(), context, write_only)->template pointer<T>();
  }
  template <class T>
  const T* get_data_pointer(const Context& context) {
    return data_->get(get_dtype<T>(), context)->template const_pointer<T>();
  }
  template <class T>
  const T* get_grad_pointer(const Context& context) {
    return grad()->get(get_dtype<T>(), context)->template const_pointer<T>();
  }

  // How many graph variables point here.
  std::atomic<int> graph_variables = 0;

 private:
  NdArrayPtr data_;
  NdArrayPtr grad_;  // made on first use, which may be by several threads at once
  std::atomic<bool> has_grad_ = false;
};

}  // namespace nbla
