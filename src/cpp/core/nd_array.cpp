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

int64_t NdArray::size(int64_t axis) const {
  return shape_.count(axis < 0 ? 0 : shape_.boundary(axis, "size: axis"), shape_.ndim());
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
Tensor NdArray::writable_window(DType written, Device* device) {
  return modify(is_floating(written) && !is_floating(dtype()) ? written : dtype(), true, device);
}

Tensor NdArray::read(DType dtype, Device* device) const {
  if (!is_window_) return buffer_->read(shape_, dtype, device);
  const Tensor whole = buffer_->read({buffer_->count()}, buffer_->dtype(), buffer_->device());
  return window_of(whole).copy(iota(shape_.ndim()), dtype).on(device);
}

void NdArray::assign(Tensor tensor) {
  if (!is_window_) return buffer_->assign(std::move(tensor));
  NBLA_REQUIRE(tensor.shape.count() == shape_.count(), "an array of shape {} cannot take shape {}", shape_,
               tensor.shape);
  const Tensor source = tensor.stable().reshaped(shape_);
  copy(source, writable_window(source.dtype, buffer_->exposed() ? buffer_->device() : source.device));
}

Tensor NdArray::modify(DType dtype, bool contiguous, Device* device) {
  if (!is_window_) return buffer_->modify(shape_, dtype, contiguous, device);
  return window_of(buffer_->modify({buffer_->count()}, dtype, true, device));
}

Tensor NdArray::overwrite(DType dtype) {
  return is_window_ ? writable_window(dtype, nullptr) : buffer_->overwrite(shape_, dtype);
}

std::unique_ptr<Exposure> NdArray::expose(DType dtype) {
  NBLA_REQUIRE(!is_window_ || dtype == this->dtype(),
               "a narrowed array shares its dtype with the whole, so it cannot go from {} to {}",
               this->dtype(), dtype);
  return std::make_unique<Exposure>(modify(dtype), buffer_);
}

Array& NdArray::raw_array(DType dtype) {
  for (Array& array : raw_arrays_) {
    if (array.elements_.dtype == dtype) return array;
  }
  Array& array = raw_arrays_.emplace_front();
  array.elements_.dtype = dtype;
  return array;
}

// Programs get away with reading what they asked for as write-only, so the values are kept all the same.
Array* NdArray::cast(dtypes dtype, const Context&, bool write_only) {
  if (write_only && buffer_->cleared()) buffer_->zero();
  const std::unique_ptr<Exposure> exposure = expose(dtype);
  exposure->expose_for_good();
  Array& array = raw_array(dtype);
  array.elements_ = exposure->tensor();
  array.is_copy_ = false;
  return &array;
}

const Array* NdArray::get(dtypes dtype, const Context&) {
  Array& array = raw_array(dtype);
  // Values in their place would hide from solvers that a gradient is unused, and from backward what is gone.
  if (dtype == this->dtype() && !buffer_->zeroing() && !buffer_->cleared()) {
    array.elements_ = is_window_ ? window_of(buffer_->pin({buffer_->count()})) : buffer_->pin(shape_);
    array.is_copy_ = false;
    return &array;
  }
  const Tensor values = read();
  if (!array.is_copy_ && (!array.elements_ || array.elements_.storage.shared()))
    array.elements_ = Tensor::empty(Layout::dense(shape_), dtype);
  array.is_copy_ = true;
  copy(values, array.elements_);
  return &array;
}

void NdArray::fill(double value) {
  is_window_ ? core::fill(modify(dtype(), true, buffer_->device()), value) : buffer_->fill(value);
}

void NdArray::zero() { is_window_ ? fill(0) : buffer_->zero(); }

void NdArray::clear() {
  if (!is_window_) buffer_->clear();
}

}  // namespace nbla
