// Runs a .nbla model. The C API, the runner and Python all use this.
#pragma once

#include <list>

#include "exec/plan/frozen.hpp"
#include "formats/nbla_file.hpp"

namespace nbla::model {

// For one thread at a time. Sessions share nothing but the pool of threads.
class Session {
 public:
  // These take the arguments of ModelFile.
  Session(const std::string& path, const std::string& name);
  Session(const char* bytes, size_t size);
  ~Session();

  const ModelGraph& graph() const { return file_.graph(); }

  // The inputs may have any layout, and any dtype that holds their values. Their shapes decide the free
  // sizes. The results are contiguous, and last until the next run, to which they may be given.
  const std::vector<View>& run(std::span<const View> inputs);

  // In bytes. The sizes are planned for, if they were not yet.
  struct Memory {
    int64_t weights, working;
  };
  Memory memory_for(const Sizes& sizes);

 private:
  class Instance;

  Instance& instance_for(const Sizes& sizes);

  ModelFile file_;
  exec::plan::WeightPool weights_;
  std::list<std::unique_ptr<Instance>> instances_;  // the last used comes first
  Storage arena_;                                   // they take turns in it
  std::vector<View> results_ = std::vector<View>(graph().outputs.size());
  Sizes sizes_;  // of the last run
  uint64_t runs_ = 0;
};

}  // namespace nbla::model
