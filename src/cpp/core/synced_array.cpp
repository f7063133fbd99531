#include "core/synced_array.hpp"

#include <mutex>

#include "core/copy.hpp"
#include "core/error.hpp"
#include "core/spill.hpp"

namespace nbla {

using namespace core;

namespace {

std::atomic<Moment> write_clock{0};

// A part of something larger would keep all of that alive.
bool can_be_kept(const Tensor& tensor) {
  const size_t bytes = tensor.shape.count() * size_of(tensor.dtype);
  return !tensor.storage.exposed() && tensor.storage.bytes() == bytes && tensor.is_dense();
}

// Different storages can be the same memory, if one was borrowed.
bool overlap(const Storage& a, const Storage& b) {
  const auto start = [](const Storage& storage) { return reinterpret_cast<uintptr_t>(storage.memory()); };
  return start(a) < start(b) + b.bytes() && start(b) < start(a) + a.bytes();
}

// The narrower dtype is the one that crosses between devices.
Tensor represented(const Tensor& tensor, DType dtype, Device* device) {
  return size_of(dtype) < size_of(tensor.dtype) ? tensor.as(dtype).on(device) : tensor.on(device).as(dtype);
}

}  // namespace

Moment core::now() { return write_clock.load(std::memory_order_relaxed); }

Exposure::Exposure(Tensor tensor, std::weak_ptr<SyncedArray> array)
    : tensor_(std::move(tensor)), array_(std::move(array)) {
  tensor_.storage.count_exposures(+1);
}

Exposure::~Exposure() {
  const SyncedArrayPtr array = array_.lock();
  if (array && array->exposed()) array->touch();
  tensor_.storage.count_exposures(-1);
}

void SyncedArray::touch() {
  written_at_ = write_clock.fetch_add(1, std::memory_order_relaxed) + 1;
  converted_.reset();
}

void SyncedArray::become(State state) {
  state_ = state;
  tensor_.storage = {};
  converted_.reset();
  recipe_.reset();
  fill_value_ = 0;
}

void SyncedArray::store(Tensor tensor) {
  become(State::stored);
  dtype_ = tensor.dtype;
  tensor_ = std::move(tensor);
}

bool SyncedArray::writable_as(DType dtype, Device* device) const {
  return state_ == State::stored && dtype_ == dtype && tensor_.device == device &&
         (exposed() || !(tensor_.storage.shared() || is_spilled(tensor_.storage)));
}

Tensor SyncedArray::read(const Shape& shape, DType dtype, Device* device) {
  NBLA_REQUIRE(shape.count() == count_, "an array of {} elements cannot be read with shape {}", count_,
               shape);
  if (state_ == State::deferred) std::shared_ptr(recipe_)->materialize();
  NBLA_REQUIRE(state_ != State::cleared,
               "an array of shape {} is read after it was cleared. To keep a variable's values and gradient "
               "through clear_buffer and clear_no_need_grad, set its persistent = True.",
               shape);
  if (state_ != State::stored) {
    const double value =
        visit_dtype(dtype_, [&]<class T>(T) { return convert<double>(convert<T>(fill_value_)); });
    return Tensor::filled(shape, dtype, value).on(device);
  }
  if (dtype == dtype_ && device == tensor_.device) return tensor_.reshaped(shape);
  // Keeping a conversion would undo what float16 saves.
  if (exposed() || dtype_ == DType::float16) return represented(tensor_, dtype, device).reshaped(shape);
  return converted(dtype, device).reshaped(shape);
}

// Several threads may be reading. None holds the lock while it converts.
Tensor SyncedArray::converted(DType dtype, Device* device) {
  static std::mutex mutex;
  if (const std::lock_guard lock(mutex);
      converted_ && converted_->dtype == dtype && converted_->device == device)
    return *converted_;
  Tensor result = represented(tensor_, dtype, device);
  release_pages(tensor_.storage);
  const std::lock_guard lock(mutex);
  converted_ = std::make_unique<Tensor>(result);
  return result;
}

AxisOrder SyncedArray::order(const Shape& shape) const {
  if (state_ == State::stored && count_ == shape.count()) {
    if (const auto layout = tensor_.Layout::reshaped(shape); layout && layout->is_dense())
      return layout->order();
  }
  return iota(shape.ndim());
}

void SyncedArray::assign(Tensor tensor) {
  NBLA_REQUIRE(tensor.shape.count() == count_, "an array of {} elements cannot take shape {}", count_,
               tensor.shape);
  if (exposed() && dtype_ == tensor.dtype) {
    if (overlap(tensor.storage, tensor_.storage)) tensor = tensor.stable();
    copy(tensor, tensor_.reshaped(tensor.shape));
  } else {
    store(can_be_kept(tensor) ? std::move(tensor) : tensor.copy(tensor.order(), tensor.dtype));
  }
  touch();
}

Tensor SyncedArray::modify(const Shape& shape, DType dtype, bool contiguous, Device* device) {
  const bool usable =
      writable_as(dtype, device) && (tensor_.is_contiguous() || (!contiguous && tensor_.shape == shape));
  if (!usable) {
    const Tensor old = read(shape, dtype_, device);
    store(old.copy(contiguous ? iota(shape.ndim()) : old.order(), dtype));
    release_pages(old.storage);
  }
  touch();
  return tensor_.reshaped(shape);
}

Tensor SyncedArray::overwrite(const Shape& shape, DType dtype) {
  if (!writable_as(dtype) || !tensor_.is_contiguous()) store(Tensor::empty(Layout::dense(shape), dtype));
  touch();
  return tensor_.reshaped(shape);
}

Tensor SyncedArray::pin(const Shape& shape) {
  if (!writable_as(dtype_) || !tensor_.is_contiguous())
    store(read(shape, dtype_).copy(iota(shape.ndim()), dtype_));
  tensor_.storage.expose_for_good(false);
  return tensor_.reshaped(shape);
}

void SyncedArray::borrow(Tensor tensor) {
  store(std::move(tensor));
  touch();
}

void SyncedArray::fill(double value) {
  become(State::filled);
  fill_value_ = value;
  touch();
}

void SyncedArray::zero() {
  become(State::zeroing);
  touch();
}

void SyncedArray::clear() { become(State::cleared); }

void SyncedArray::defer(std::shared_ptr<Recipe> recipe, DType dtype) {
  become(State::deferred);
  recipe_ = std::move(recipe);
  dtype_ = dtype;
}

void SyncedArray::restore(Tensor tensor) {
  store(can_be_kept(tensor) ? std::move(tensor) : tensor.copy(tensor.order(), tensor.dtype));
}

}  // namespace nbla
