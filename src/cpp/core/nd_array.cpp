#include "core/nd_array.hpp"

#include "core/copy.hpp"
#include "core/error.hpp"

namespace nbla {

using namespace core;

NdArray::NdArray(Shape shape) : shape_(std::move(shape)) {
  shape_.validate();
  buffer_ = std::make_shared<SyncedArray>(shape_.count());
  ++buffer_->aliases;
}

NdArray::NdArray(Shape shape, SyncedArrayPtr buffer, int64_t first)
    : shape_(std::move(shape)),
      buffer_(std::move(buffer)),
      first_(first),
      is_window_(shape_.count() != buffer_->count()) {
  ++buffer_->aliases;
}

NdArrayPtr NdArray::view(Shape shape) const {
  shape.validate();
  NBLA_REQUIRE(shape.count() == shape_.count(), "an array of shape {} cannot be seen as {}: the sizes differ",
               shape_, shape);
  return std::make_shared<NdArray>(std::move(shape), buffer_, first_);
}

NdArrayPtr NdArray::narrow(int64_t axis, int64_t start, int64_t length) const {
  NBLA_REQUIRE(shape_.axis(axis, "narrow: dim") == 0, "narrow: dim must be 0, got {}", axis);
  const int64_t first = start < 0 ? start + shape_[0] : start;
  NBLA_REQUIRE(first >= 0 && length >= 0 && length <= shape_[0] - first,
               "narrow: start {} and length {} must lie within shape {}", start, length, shape_);
  return std::make_shared<NdArray>(shape_.with_dim(0, length), buffer_,
                                   first_ + first * shape_.count(1, shape_.ndim()));
}

Tensor NdArray::window_of(const Tensor& whole) const {
  return whole.with(whole.sliced(0, first_, shape_.count())).reshaped(shape_);
}

// The rest of the buffer must keep its values, so its dtype changes only from integers to floats.
Tensor NdArray::writable_window(DType written) {
  return modify(is_floating(written) && !is_floating(dtype()) ? written : dtype());
}

Tensor NdArray::read(DType dtype) const {
  if (!is_window_) return buffer_->read(shape_, dtype);
  return window_of(buffer_->read({buffer_->count()}, buffer_->dtype())).copy(iota(shape_.ndim()), dtype);
}

void NdArray::assign(Tensor tensor) {
  if (!is_window_) return buffer_->assign(std::move(tensor));
  NBLA_REQUIRE(tensor.shape.count() == shape_.count(), "an array of shape {} cannot take shape {}", shape_,
               tensor.shape);
  const Tensor source = tensor.stable().reshaped(shape_);
  copy(source, writable_window(source.dtype));
}

Tensor NdArray::modify(DType dtype, bool contiguous) {
  if (!is_window_) return buffer_->modify(shape_, dtype, contiguous);
  return window_of(buffer_->modify({buffer_->count()}, dtype));
}

Tensor NdArray::overwrite(DType dtype) {
  return is_window_ ? writable_window(dtype) : buffer_->overwrite(shape_, dtype);
}

std::unique_ptr<Exposure> NdArray::expose(DType dtype) {
  NBLA_REQUIRE(!is_window_ || dtype == this->dtype(),
               "a narrowed array shares its dtype with the whole, so it cannot go from {} to {}",
               this->dtype(), dtype);
  return std::make_unique<Exposure>(modify(dtype), buffer_);
}

void NdArray::fill(double value) { is_window_ ? core::fill(modify(dtype()), value) : buffer_->fill(value); }

void NdArray::zero() { is_window_ ? fill(0) : buffer_->zero(); }

void NdArray::clear() {
  if (!is_window_) buffer_->clear();
}

}  // namespace nbla
