// Runs a .nbla model. The C API, the runner and Python all use this.
#pragma once

#include <list>

#include "deploy/format.hpp"
#include "exec/plan/frozen.hpp"

namespace nbla::deploy {

// For one thread at a time. Sessions share nothing but the pool of threads.
class Session {
 public:
  // These take the arguments of ModelFile.
  Session(const std::string& path, const std::string& name);
  Session(const char* bytes, size_t size);
  ~Session();

  const Description& description() const { return file_.description(); }

  // The inputs may have any layout, and any dtype that holds their values. Their shapes decide the batch
  // size. The results are contiguous, and last until the next run, to which they may be given.
  const std::vector<View>& run(std::span<const View> inputs);

  // In bytes. The batch size is planned for, if it was not yet.
  struct Memory {
    int64_t weights, working;
  };
  Memory memory_for(int64_t batch_size);
  int64_t batch_size_of(std::span<const View> inputs) const;

 private:
  class Instance;

  Instance& instance_for(int64_t batch_size);

  ModelFile file_;
  exec::plan::WeightPool weights_;
  std::list<std::unique_ptr<Instance>> instances_;  // the last used comes first
  Storage arena_;                                   // they take turns in it
  std::vector<View> results_ = std::vector<View>(description().outputs.size());
  uint64_t runs_ = 0;
};

}  // namespace nbla::deploy
