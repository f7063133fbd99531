// The data sets that a model file names.
#pragma once

#include "utils/data/iterator.hpp"
#include "utils/sections/project.hpp"

namespace nbla::utils {

using Iterators = std::vector<std::shared_ptr<DataIterator>>;

// Opens iterators on demand, each under a name by which a checkpoint finds it again.
class Datasets {
 public:
  // The iterators of an optimizer or a monitor. Sections with the same `reader` share them.
  Iterators open(const Project& project, const std::string& reader, const Entries<std::string>& names,
                 const std::string& network);

  Named<DataIterator::State> state() const;
  void set_state(const Named<DataIterator::State>& state);

 private:
  Named<std::shared_ptr<DataIterator>> iterators_;
};

// A batch of each iterator. Callers who pass the same `drawn` get the same batches.
using Drawn = std::unordered_map<const DataIterator*, Batch>;
Batch next_batch(const Iterators& iterators, Drawn& drawn);

}  // namespace nbla::utils
