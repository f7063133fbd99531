#include "graph/variable.hpp"

#include <mutex>

#include "core/error.hpp"

namespace nbla {

Variable::Variable(NdArrayPtr data) : data_(std::move(data)) {
  NBLA_REQUIRE(data_, "a variable's data must be an array, got null");
}

const NdArrayPtr& Variable::grad() {
  if (has_grad_.load(std::memory_order_acquire)) return grad_;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!grad_) grad_ = std::make_shared<NdArray>(shape());
  has_grad_.store(true, std::memory_order_release);
  return grad_;
}

VariablePtr Variable::view(const core::Shape& other) {
  const VariablePtr result = create(data_->view(other));
  result->set_grad(grad()->view(other));
  return result;
}

void Variable::set_data(NdArrayPtr data) {
  NBLA_REQUIRE(data, "data must be an array, got null");
  NBLA_REQUIRE(data->shape() == shape(), "data must have the variable's shape {}, got {}", shape(),
               data->shape());
  data_ = std::move(data);
}

void Variable::set_grad(NdArrayPtr grad) {
  NBLA_REQUIRE(grad, "grad must be an array, got null");
  NBLA_REQUIRE(grad->shape() == shape(), "grad must have the variable's shape {}, got {}", shape(),
               grad->shape());
  grad_ = std::move(grad);
}

void Variable::reset_shape(const core::Shape& other, bool force) {
  if (other == shape()) return;
  other.validate();
  if (other.count() == shape().count()) {
    if (grad_) grad_ = grad_->view(other);
    data_ = data_->view(other);
    return;
  }
  NBLA_REQUIRE(force,
               "reset_shape: shape {} has another size than {}. To discard the contents, pass force=True.",
               other, shape());
  data_ = std::make_shared<NdArray>(other);
  grad_ = nullptr;
  has_grad_ = false;
}

}  // namespace nbla
