// Batches from a data set, epoch after epoch, in the order that Python's data_iterator gives them.
#pragma once

#include "utils/data/sources.hpp"

namespace nbla::utils {

// Values by the name of their column.
using Batch = Named<core::Tensor>;

class DataIterator {
 public:
  // Where an iterator stands, for a checkpoint.
  struct State {
    int64_t batches, batch_size, size;
    int64_t order;  // a checksum of the first epoch's
  };

  // Without a seed it does not shuffle.
  DataIterator(std::unique_ptr<DataSource> source, int64_t batch_size, std::optional<uint32_t> seed);

  const State& state() const { return state_; }
  // Skips forward, on an iterator that was made in the same way.
  void set_state(const State& state);

  // A batch may span two epochs.
  Batch next();

 private:
  Order source_order();
  const Sample& kept(int64_t slot);
  void advance();

  std::unique_ptr<DataSource> source_;
  std::optional<core::NumpyRandom> random_;
  State state_;
  int64_t position_ = 0, epochs_ = 0;
  Order order_;  // of the source
  // A data set that fits is kept in memory, in the order of its first epoch, and is shuffled there.
  std::vector<Sample> memory_;
  Order memory_order_;
};

}  // namespace nbla::utils
