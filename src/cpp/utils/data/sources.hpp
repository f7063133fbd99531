// Data sets: a CSV file, or a folder of decoded samples. docs/data.md describes both.
#pragma once

#include <memory>

#include "core/numpy_random.hpp"
#include "core/tensor.hpp"
#include "utils/common.hpp"

namespace nbla::utils {

// One array for each variable.
using Sample = std::vector<core::Tensor>;
using Order = std::vector<int64_t>;

class DataSource {
 public:
  // `normalize` scales images to the range from 0 to 1.
  static std::unique_ptr<DataSource> open(const std::string& uri, bool normalize);
  static bool holds_cache(const std::string& folder);
  virtual ~DataSource() = default;

  const Names& variables() const { return variables_; }
  int64_t size() const { return size_; }

  virtual Sample sample(int64_t index) = 0;
  virtual Order shuffled(core::NumpyRandom& random) const { return random.permutation(size_); }

 protected:
  Names variables_;
  int64_t size_ = 0;
};

// Along a new first axis. `name` is for the message if their shapes differ.
core::Tensor stack(const std::vector<core::Tensor>& arrays, const std::string& name);

}  // namespace nbla::utils
