// A table of floats that is zero but for a few rows, such as the gradient of an embedding.
#pragma once

#include "core/function_ref.hpp"
#include "core/nd_array.hpp"

namespace nbla::core {

// A view of one block of memory, which holds the sizes, the numbers of the rows in rising order, and the
// rows.
class SparseRows {
 public:
  static int64_t bytes(int64_t capacity, int64_t width);
  // Starts a block of `bytes(count, width)` or more. The caller fills in its numbers and values.
  static SparseRows start(void* memory, int64_t count, int64_t width);
  explicit SparseRows(void* memory) : header_(static_cast<Header*>(memory)) {}

  int64_t count() const { return header_->count; }
  int64_t width() const { return header_->width; }
  int64_t* numbers() const { return reinterpret_cast<int64_t*>(header_ + 1); }
  float* values() const { return reinterpret_cast<float*>(numbers() + count()); }

  // Covers the table's elements from `begin` to `end` with runs. The values are null for a run of zeros.
  void for_each_run(int64_t begin, int64_t end,
                    FunctionRef<void(int64_t begin, int64_t end, const float* values)> visit) const;

  Tensor dense(const Shape& shape) const;

 private:
  struct Header {
    int64_t count, width;
  };

  Header* header_;
};

// Stands for the contents of an array until something reads them as a whole.
class SparseArray final : public Recipe {
 public:
  // Replaces the array's contents. `block` is the memory of some SparseRows.
  static void assign(NdArray& array, Tensor block);
  // Null unless that is what the array holds.
  static std::shared_ptr<SparseArray> of(const NdArray& array);

  SparseArray(const SyncedArrayPtr& buffer, Shape shape, Tensor block)
      : buffer_(buffer), shape_(std::move(shape)), block_(std::move(block)) {}

  const Tensor& read() const { return block_; }
  // Counts as a write to the array.
  const Tensor& modify();
  void materialize() override;

 private:
  std::weak_ptr<SyncedArray> buffer_;
  Shape shape_;
  Tensor block_;
};

}  // namespace nbla::core
