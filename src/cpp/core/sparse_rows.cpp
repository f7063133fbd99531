#include "core/sparse_rows.hpp"

#include <algorithm>

#include "core/thread_pool.hpp"

namespace nbla::core {

int64_t SparseRows::bytes(int64_t capacity, int64_t width) {
  return sizeof(Header) + capacity * (sizeof(int64_t) + width * sizeof(float));
}

SparseRows SparseRows::start(void* memory, int64_t count, int64_t width) {
  *static_cast<Header*>(memory) = {count, width};
  return SparseRows(memory);
}

void SparseRows::for_each_run(int64_t begin, int64_t end,
                              FunctionRef<void(int64_t, int64_t, const float*)> visit) const {
  int64_t row = std::lower_bound(numbers(), numbers() + count(), begin / width()) - numbers();
  for (; row < count() && numbers()[row] * width() < end; ++row) {
    const int64_t start = numbers()[row] * width();
    const int64_t first = std::max(start, begin), last = std::min(start + width(), end);
    if (begin < first) visit(begin, first, nullptr);
    visit(first, last, values() + row * width() + (first - start));
    begin = last;
  }
  if (begin < end) visit(begin, end, nullptr);
}

Tensor SparseRows::dense(const Shape& shape) const {
  const Tensor table = Tensor::empty(Layout::dense(shape), DType::float32);
  const auto write = [&](int64_t begin, int64_t end, const float* from) {
    from ? std::copy_n(from, end - begin, table.data() + begin)
         : std::fill_n(table.data() + begin, end - begin, 0.0f);
  };
  parallel_for(shape.count(), 1, [&](int64_t begin, int64_t end) { for_each_run(begin, end, write); });
  return table;
}

void SparseArray::assign(NdArray& array, Tensor block) {
  const SyncedArrayPtr& buffer = array.buffer();
  buffer->defer(std::make_shared<SparseArray>(buffer, array.shape(), std::move(block)), DType::float32);
  buffer->touch();
}

std::shared_ptr<SparseArray> SparseArray::of(const NdArray& array) {
  return array.is_window() ? nullptr : std::dynamic_pointer_cast<SparseArray>(array.buffer()->recipe());
}

const Tensor& SparseArray::modify() {
  if (block_.storage.shared()) block_ = block_.copy(block_.order(), block_.dtype);
  buffer_.lock()->touch();
  return block_;
}

void SparseArray::materialize() { buffer_.lock()->restore(SparseRows(block_.base).dense(shape_)); }

}  // namespace nbla::core
