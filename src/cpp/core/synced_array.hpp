#pragma once

#include <memory>

#include "core/tensor.hpp"

namespace nbla {

class SyncedArray;
using SyncedArrayPtr = std::shared_ptr<SyncedArray>;

namespace core {

// A way to get back values that were dropped to save memory.
class Recipe {
 public:
  virtual ~Recipe() = default;
  // Calls `restore` on every array that is still deferred to this recipe.
  virtual void materialize() = 0;
};

// Goes up by one at every write to any array, so a moment names one content of one array.
using Moment = uint64_t;
Moment now();

// Keeps an array's memory in place and in logical order while code outside the library may write to it.
class Exposure {
 public:
  Exposure(Tensor tensor, std::weak_ptr<SyncedArray> array);
  ~Exposure();
  Exposure(const Exposure&) = delete;

  const Tensor& tensor() const { return tensor_; }

  void* expose_for_good() const {
    tensor_.storage.expose_for_good(true);
    return tensor_.bytes();
  }

 private:
  Tensor tensor_;
  std::weak_ptr<SyncedArray> array_;
};

}  // namespace core

// A buffer: a number of elements with one authoritative representation (device, dtype and layout), which
// writers choose and readers never change. Aliases may see it under different shapes, so each access names
// its own.
//
// Tensors that were read stay as they are: writing to shared storage copies it first. Any number of
// threads may read an array while none writes it.
class SyncedArray {
 public:
  explicit SyncedArray(int64_t count) : count_(count) {}

  int64_t count() const { return count_; }
  core::DType dtype() const { return dtype_; }
  // Where the contents are. What is lazy or exposed is on the host.
  core::Device* device() const { return state_ == State::stored ? tensor_.device : nullptr; }

  // In whatever layout the array has. An array that holds nothing reads as zeros; a cleared one throws.
  core::Tensor read(const core::Shape& shape, core::DType dtype, core::Device* device = nullptr);

  // Replaces the contents, without a copy if `tensor` is all of its storage.
  void assign(core::Tensor tensor);
  // For writing in place: dense, of `dtype`, and in logical order if `contiguous`. Moving an exposed
  // array to a device leaves its views behind.
  core::Tensor modify(const core::Shape& shape, core::DType dtype, bool contiguous = true,
                      core::Device* device = nullptr);
  // As `modify`, but the caller will write every element.
  core::Tensor overwrite(const core::Shape& shape, core::DType dtype);
  // The contents as they are, but in logical order and in memory that later writes go to. This is no write.
  core::Tensor pin(const core::Shape& shape);
  // Makes the array somebody else's memory, which must be contiguous.
  void borrow(core::Tensor tensor);

  // These are lazy, and keep the dtype. Views taken earlier keep the old values, as in nnabla.
  void fill(double value);
  void zero();
  void clear();

  // Drops the contents; the next read gets them from `recipe`.
  void defer(std::shared_ptr<core::Recipe> recipe, core::DType dtype);
  const std::shared_ptr<core::Recipe>& recipe() const { return recipe_; }
  // Puts back the contents that were deferred or cleared. This does not count as a write.
  void restore(core::Tensor tensor);

  // True from `zero` until something writes, or may have. Solvers skip such gradients.
  bool zeroing() const { return state_ == State::zeroing; }
  bool cleared() const { return state_ == State::cleared; }
  // True if adding to the array is the same as assigning to it.
  bool holds_nothing() const { return zeroing() || cleared() || state_ == State::unwritten; }
  bool exposed() const { return tensor_.storage.exposed(); }
  bool exposed_to_writes() const { return tensor_.storage.exposed_to_writes(); }
  // The order that `read` would give, without reading.
  core::AxisOrder order(const core::Shape& shape) const;

  // What is derived from the contents holds while this stays the same and the array is not exposed to writes.
  core::Moment written_at() const { return written_at_; }
  void touch();

  // How many NdArrays see this buffer.
  std::atomic<int> aliases = 0;

 private:
  enum class State : uint8_t { unwritten, zeroing, filled, stored, deferred, cleared };

  void become(State state);
  void store(core::Tensor tensor);
  bool writable_as(core::DType dtype, core::Device* device = nullptr) const;
  core::Tensor converted(core::DType dtype, core::Device* device);

  int64_t count_;
  State state_ = State::unwritten;
  core::DType dtype_ = core::DType::float32;
  core::Moment written_at_ = 0;
  double fill_value_ = 0;
  core::Tensor tensor_;
  std::unique_ptr<core::Tensor> converted_;  // the last conversion to another dtype or device
  std::shared_ptr<core::Recipe> recipe_;
};

}  // namespace nbla
