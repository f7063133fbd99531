#include "core/tensor.hpp"

#include "core/copy.hpp"

namespace nbla::core {

Tensor Tensor::empty(Layout layout, DType dtype, Device* device) {
  Storage storage(layout.shape.count() * size_of(dtype), device);
  return {std::move(layout), dtype, std::move(storage)};
}

Tensor Tensor::filled(const Shape& shape, DType dtype, double value) {
  Tensor tensor({shape, IntList(shape.ndim(), 0)}, dtype, Storage(size_of(dtype)));
  visit_dtype(dtype, [&]<class T>(T) { *tensor.data<T>() = convert<T>(value); });
  return tensor;
}

Tensor Tensor::copy(const AxisOrder& order, DType type) const {
  Tensor result = empty(dense(shape, order), type, device);
  core::copy(*this, result);
  return result;
}

Tensor Tensor::on(Device* other) const { return other == device ? *this : transferred(*this, other); }

Tensor Tensor::as(DType type) const { return type == dtype ? *this : copy(order(), type); }

Tensor Tensor::contiguous() const { return is_contiguous() ? *this : copy(iota(shape.ndim()), dtype); }

Tensor Tensor::reshaped(const Shape& other) const {
  if (other == shape) return *this;
  if (auto layout = Layout::reshaped(other)) return with(std::move(*layout));
  return contiguous().reshaped(other);
}

Tensor Tensor::stable() const { return storage.exposed() ? copy(order(), dtype) : *this; }

}  // namespace nbla::core
