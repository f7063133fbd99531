#pragma once

#include "core/synced_array.hpp"

namespace nbla {

class NdArray;
using NdArrayPtr = std::shared_ptr<NdArray>;

// A shape over a buffer, or over a window of one. The methods are those of SyncedArray.
class NdArray {
 public:
  explicit NdArray(core::Shape shape);
  NdArray(core::Shape shape, SyncedArrayPtr buffer, int64_t first = 0);
  ~NdArray() { --buffer_->aliases; }
  NdArray(const NdArray&) = delete;

  const core::Shape& shape() const { return shape_; }
  core::DType dtype() const { return buffer_->dtype(); }
  const SyncedArrayPtr& buffer() const { return buffer_; }
  bool is_window() const { return is_window_; }

  // Both share the buffer.
  NdArrayPtr view(core::Shape shape) const;
  NdArrayPtr narrow(int64_t axis, int64_t start, int64_t length) const;

  core::Tensor read() const { return read(dtype()); }
  core::Tensor read(core::DType dtype) const;
  void assign(core::Tensor tensor);
  core::Tensor modify(core::DType dtype, bool contiguous = true);
  core::Tensor overwrite(core::DType dtype);
  std::unique_ptr<core::Exposure> expose(core::DType dtype);

  void fill(double value);
  void zero();
  void clear();

 private:
  core::Tensor window_of(const core::Tensor& whole) const;
  core::Tensor writable_window(core::DType written);

  core::Shape shape_;
  SyncedArrayPtr buffer_;
  int64_t first_ = 0;
  bool is_window_ = false;
};

}  // namespace nbla
