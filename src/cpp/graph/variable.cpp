#include "graph/variable.hpp"

#include "core/error.hpp"

namespace nbla {

const NdArrayPtr& Variable::grad() {
  if (!grad_) grad_ = std::make_shared<NdArray>(shape());
  return grad_;
}

void Variable::set_data(NdArrayPtr data) {
  NBLA_REQUIRE(data->shape() == shape(), "data must have the variable's shape {}, got {}", shape(),
               data->shape());
  data_ = std::move(data);
}

void Variable::set_grad(NdArrayPtr grad) {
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
}

}  // namespace nbla
