// Stretches of a plan's calls, replayed as CUDA graphs.
//
// A graph has its addresses built in, so it serves only the runs whose buffers lie just there. A stretch is
// recorded once it has run a few times at the same addresses. A call that allocates, copies to or from the
// host, or waits, cannot be recorded: it runs by itself, between the graphs of the others.
#pragma once

#include <list>

#include "cuda/gpu.hpp"

namespace nbla::cuda {

class Graphs {
 public:
  using Graph = std::shared_ptr<CUgraphExec_st>;
  using RunCall = FunctionRef<void(size_t)>;

  explicit Graphs(Gpu& gpu);

  void run(const exec::plan::CallStretch& stretch, RunCall run_call);

  // All that `queue_work` queues in this thread, none of which runs yet. Null if it cannot be recorded.
  Graph record(FunctionRef<void()> queue_work);
  void launch(const Graph& graph);

  // Null unless this thread is recording.
  static cudaStream_t recording_stream();
  // For what cannot be recorded. It ends this thread's recording, if there is one, by an exception.
  static void refuse_to_record();

  bool is_enabled() const { return is_enabled_; }
  void disable(const std::string& reason);

 private:
  struct Piece {
    size_t first, end;
    Graph graph;  // null for calls that run by themselves
  };
  struct Placement {
    std::vector<const void*> addresses;
    int runs = 0;
    std::vector<Piece> pieces = {};
  };
  // Only the run that is using the plan touches this.
  struct History {
    std::weak_ptr<const void> plan;
    int64_t releases = 0;                  // as in MemoryCache
    std::list<Placement> placements = {};  // the latest first
  };

  Placement& placement_of(const exec::plan::CallStretch& stretch);
  std::vector<Piece> record_pieces(size_t first, size_t end, RunCall run_call);

  Gpu& gpu_;
  std::atomic<bool> is_enabled_;
  std::mutex recording_mutex_, history_mutex_;
  cudaStream_t stream_ = nullptr;  // other threads go on using the GPU's own while this one records
  std::map<std::tuple<const void*, size_t, size_t>, History> histories_;
};

}  // namespace nbla::cuda
