#include "cuda/graphs.hpp"

#include "core/host.hpp"
#include "cuda/compiler.hpp"
#include "cuda/memory_cache.hpp"

namespace nbla::cuda {
namespace {

// Recording costs as much as several runs, and launching a graph as much as a few kernels.
constexpr int runs_before_recording = 3;
constexpr size_t fewest_calls = 4;
// Results that outlive a run, such as running statistics, take turns between a few addresses.
constexpr size_t most_placements = 8;

struct NotRecordable {};

thread_local cudaStream_t capturing = nullptr;

void run_each(size_t first, size_t end, Graphs::RunCall run_call) {
  for (size_t call = first; call < end; ++call) run_call(call);
}

}  // namespace

Graphs::Graphs(Gpu& gpu) : gpu_(gpu), is_enabled_(!is_switched_on("NBLA_CUDA_NO_GRAPHS")) {}

cudaStream_t Graphs::recording_stream() { return capturing; }

void Graphs::refuse_to_record() {
  if (capturing) throw NotRecordable();
}

void Graphs::disable(const std::string& reason) {
  if (is_enabled_.exchange(false)) gpu_.do_without("CUDA graphs, and launches each kernel by itself", reason);
}

void Graphs::run(const exec::plan::CallStretch& stretch, RunCall run_call) {
  const Gpu::Selection selection(gpu_);
  if (!is_enabled_ || stretch.end - stretch.first < fewest_calls)
    return run_each(stretch.first, stretch.end, run_call);
  Placement& placement = placement_of(stretch);
  if (placement.runs < runs_before_recording) {
    // A graph keeps the kernels that it was recorded with.
    const Compiler::Urgency urgency(++placement.runs == runs_before_recording);
    return run_each(stretch.first, stretch.end, run_call);
  }
  if (placement.pieces.empty()) placement.pieces = record_pieces(stretch.first, stretch.end, run_call);
  for (const Piece& piece : placement.pieces) {
    try {
      if (piece.graph) launch(piece.graph);
    } catch (const Exception& error) {
      disable(error.what());
      run_each(piece.first, stretch.end, run_call);
      return;
    }
    if (!piece.graph) run_each(piece.first, piece.end, run_call);
  }
}

Graphs::Placement& Graphs::placement_of(const exec::plan::CallStretch& stretch) {
  const std::lock_guard lock(history_mutex_);
  std::erase_if(histories_, [](const auto& entry) { return entry.second.plan.expired(); });
  History& history = histories_[{stretch.plan.get(), stretch.first, stretch.end}];
  history.plan = stretch.plan;
  std::list<Placement>& placements = history.placements;
  const int64_t releases = gpu_.memory().releases();
  if (std::exchange(history.releases, releases) != releases) placements.clear();

  const auto found = std::ranges::find(placements, stretch.addresses, &Placement::addresses);
  if (found == placements.end()) {
    placements.push_front({stretch.addresses});
  } else {
    placements.splice(placements.begin(), placements, found);
  }
  if (placements.size() > most_placements) placements.pop_back();
  return placements.front();
}

std::vector<Graphs::Piece> Graphs::record_pieces(size_t first, size_t end, RunCall run_call) try {
  std::vector<Piece> pieces;
  size_t next = first, stop = end;  // the call at `stop`, if any, has refused
  while (next < end) {
    size_t call = next;
    const auto queue_calls = [&] {
      for (; call < stop; ++call) run_call(call);
    };
    const bool is_worth_a_graph = stop - next >= fewest_calls;
    const Graph graph = is_worth_a_graph ? record(queue_calls) : nullptr;
    if (is_worth_a_graph && !graph) {
      stop = call;
      continue;
    }
    pieces.push_back({next, stop, graph});
    if (stop < end) pieces.push_back({stop, stop + 1, nullptr});
    next = std::exchange(stop, end) + 1;
  }
  return pieces;
} catch (const Exception& error) {
  disable(error.what());
  return {{first, end, nullptr}};
}

// The relaxed mode lets NVIDIA's libraries, and other threads, allocate meanwhile.
Graphs::Graph Graphs::record(FunctionRef<void()> queue_work) {
  const char* const doing = "recording a graph";
  const Gpu::Selection selection(gpu_);
  const std::lock_guard lock(recording_mutex_);
  if (!stream_) gpu_.check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), doing);
  gpu_.check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed), doing);
  std::exception_ptr failure;
  bool is_recorded = false;
  capturing = stream_;
  try {
    queue_work();
    is_recorded = true;
  } catch (const NotRecordable&) {
  } catch (...) {
    failure = std::current_exception();
  }
  capturing = nullptr;

  cudaGraph_t nodes = nullptr;
  cudaGraphExec_t graph = nullptr;
  cudaError_t status = cudaStreamEndCapture(stream_, &nodes);
  if (status == cudaSuccess && is_recorded) status = cudaGraphInstantiate(&graph, nodes, 0);
  if (nodes) cudaGraphDestroy(nodes);
  cudaGetLastError();
  if (failure) std::rethrow_exception(failure);
  if (!is_recorded) return nullptr;
  gpu_.check(status, doing);
  // One that is still queued is freed when it has run.
  return Graph(graph, cudaGraphExecDestroy);
}

void Graphs::launch(const Graph& graph) {
  const Gpu::Selection selection(gpu_);
  gpu_.check(cudaGraphLaunch(graph.get(), gpu_.stream()), "launching a graph");
}

}  // namespace nbla::cuda
