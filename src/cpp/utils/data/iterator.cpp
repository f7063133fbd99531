#include "utils/data/iterator.hpp"

#include <numeric>

#include "utils/files/bytes.hpp"

namespace nbla::utils {
namespace {

constexpr double max_bytes_in_memory = 1 << 30;

Order unshuffled(int64_t size) {
  Order order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

DataIterator::DataIterator(std::unique_ptr<DataSource> source, int64_t batch_size,
                           std::optional<uint32_t> seed)
    : source_(std::move(source)), random_(seed) {
  NBLA_REQUIRE(batch_size > 0, "batch_size must be at least 1, got {}", batch_size);
  const int64_t size = source_->size();
  order_ = source_order();
  memory_order_ = unshuffled(size);
  double bytes = 0;
  for (const core::Tensor& array : source_->sample(order_[0]))
    bytes += array.shape.count() * size_of(array.dtype);
  if (bytes * size < max_bytes_in_memory) {
    memory_.resize(size);
  } else {
    order_ = source_order();
  }
  std::string orders;
  for (const Order* order : {&memory_order_, &order_})
    orders.append(reinterpret_cast<const char*>(order->data()), size * sizeof(int64_t));
  state_ = {0, batch_size, size, crc32(orders)};
}

Order DataIterator::source_order() {
  return random_ ? source_->shuffled(*random_) : unshuffled(source_->size());
}

const Sample& DataIterator::kept(int64_t slot) {
  if (memory_[slot].empty()) memory_[slot] = source_->sample(order_[slot]);
  return memory_[slot];
}

void DataIterator::advance() {
  if (++position_ < state_.size) return;
  position_ = 0;
  if (memory_.empty()) {
    order_ = source_order();
    return;
  }
  // An epoch that was skipped is loaded now, while the order still keeps the samples of a file together.
  for (int64_t slot = 0; slot < state_.size; ++slot) kept(slot);
  // As in nnabla, the first two epochs have one order, and the source draws an order that nobody reads.
  if (++epochs_ > 1 && random_) memory_order_ = random_->permutation(state_.size);
  source_order();
}

Batch DataIterator::next() {
  const Names& names = source_->variables();
  std::vector<std::vector<core::Tensor>> columns(names.size());
  for (int64_t i = 0; i < state_.batch_size; ++i, advance()) {
    const Sample sample =
        memory_.empty() ? source_->sample(order_[position_]) : kept(memory_order_[position_]);
    for (size_t column = 0; column < names.size(); ++column) columns[column].push_back(sample[column]);
  }
  ++state_.batches;
  Batch batch;
  for (size_t column = 0; column < names.size(); ++column)
    batch[names[column]] = stack(columns[column], names[column]);
  return batch;
}

void DataIterator::set_state(const State& state) {
  NBLA_REQUIRE(state.batch_size == state_.batch_size && state.size == state_.size,
               "the state has batch_size {} and size {}, but this iterator has {} and {}", state.batch_size,
               state.size, state_.batch_size, state_.size);
  NBLA_REQUIRE(state.order == state_.order, "the state is of an iterator with another order");
  for (; state_.batches < state.batches; ++state_.batches) {
    for (int64_t i = 0; i < state_.batch_size; ++i) advance();
  }
}

}  // namespace nbla::utils
