// A model graph with the elements of its arrays, which are in a file or in memory.
#pragma once

#include <optional>

#include "formats/nbla_file.hpp"

namespace nbla::model {

// It never changes, so the sessions of any number of threads can share it.
class CompiledModel {
 public:
  explicit CompiledModel(ModelFile file) : file_(std::move(file)) {}
  // The arrays are contiguous, and not exposed to writes.
  CompiledModel(ModelGraph graph, std::vector<Tensor> arrays)
      : graph_(std::move(graph)), arrays_(std::move(arrays)) {}

  const ModelGraph& graph() const { return file_ ? file_->graph() : graph_; }
  Tensor array(int64_t index) const { return file_ ? file_->read_array(index) : arrays_[index]; }

  // While the model lives, this and the array's type stand for its elements, in any model.
  const void* identity_of_array(int64_t index) const {
    return file_ ? static_cast<const void*>(&graph().arrays[index]) : arrays_[index].bytes();
  }

 private:
  std::optional<ModelFile> file_;
  ModelGraph graph_;
  std::vector<Tensor> arrays_;
};

}  // namespace nbla::model
