#pragma once

#include <forward_list>

#include "core/context.hpp"
#include "core/raw_array.hpp"
#include "core/synced_array.hpp"

namespace nbla {

class NdArray;
using NdArrayPtr = std::shared_ptr<NdArray>;

// A shape over a buffer, or over a window of one. The methods are those of SyncedArray.
class NdArray {
 public:
  explicit NdArray(core::Shape shape = {});
  NdArray(core::Shape shape, SyncedArrayPtr buffer, int64_t first = 0);
  ~NdArray() { --buffer_->aliases; }
  NdArray(const NdArray&) = delete;
  static NdArrayPtr create(core::Shape shape = {}) { return std::make_shared<NdArray>(std::move(shape)); }

  const core::Shape& shape() const { return shape_; }
  int64_t ndim() const { return shape_.ndim(); }
  // The number of elements; with an axis, of those from that axis on.
  int64_t size(int64_t axis = -1) const;
  core::Shape strides() const { return core::Layout::dense(shape_).strides; }
  core::DType dtype() const { return buffer_->dtype(); }
  const SyncedArrayPtr& buffer() const { return buffer_; }
  const SyncedArrayPtr& array() const { return buffer_; }
  bool is_window() const { return is_window_; }

  // Both share the buffer.
  NdArrayPtr view(core::Shape shape) const;
  NdArrayPtr narrow(int64_t axis, int64_t start, int64_t length) const;

  core::Tensor read() const { return read(dtype()); }
  core::Tensor read(core::DType dtype, core::Device* device = nullptr) const;
  void assign(core::Tensor tensor);
  core::Tensor modify(core::DType dtype, bool contiguous = true, core::Device* device = nullptr);
  core::Tensor overwrite(core::DType dtype);
  std::unique_ptr<core::Exposure> expose(core::DType dtype);

  // Raw pointers, whose memory lives as long as this object. `cast` converts the array itself, which is
  // then written through the pointer. So is the result of `get` kept up to date, if it has the array's dtype;
  // otherwise it is a copy. Filling, clearing or converting the array leaves earlier pointers behind.
  Array* cast(dtypes dtype, const Context& context = {}, bool write_only = false);
  const Array* get(dtypes dtype, const Context& context = {});

  void fill(double value);
  void zero();
  void clear();

 private:
  core::Tensor window_of(const core::Tensor& whole) const;
  core::Tensor writable_window(core::DType written, core::Device* device);
  Array& raw_array(core::DType dtype);

  core::Shape shape_;
  SyncedArrayPtr buffer_;
  int64_t first_ = 0;
  bool is_window_ = false;
  std::forward_list<Array> raw_arrays_;  // at most one for each dtype
};

}  // namespace nbla
