// A program with its layouts chosen: kernel calls over buffers, most of which lie in one arena.
#pragma once

#include "core/isa.hpp"
#include "core/thread_pool.hpp"
#include "exec/plan/trace.hpp"

namespace nbla::exec::plan {

struct Buffer {
  enum class Kind {
    arena,
    loaded,    // an array's own memory, or a derivation's result
    separate,  // allocated by itself, because an array will take it over
    constant,
  };

  Kind kind;
  int64_t bytes = 0;
  int64_t offset = 0;       // in the arena
  int first = 0, last = 0;  // the calls between which it is live
};

// Part of a buffer. The view has no memory.
struct BufferView {
  int buffer = none;
  View view = {};
};

struct Plan;

struct KernelCall {
  OpPtr op;
  Call call;  // its pointers are filled in at each run
  Ids inputs, outputs;
  int workspace = none;
  int stage = 0;
  const char* owner = "";
  bool repeated = false;  // it makes again what was dropped to meet the budget
  Ids releases = {};      // the buffers outside the arena that are not needed after it
  // It runs together with the next call on so many threads, and on any more. 0 for never.
  int pairs_from_threads = 0;

  const KernelOp& kernel() const { return static_cast<const KernelOp&>(*op); }
  bool is_empty() const {
    return std::ranges::all_of(call.out, [](const View& view) { return view.shape.count() == 0; });
  }
  int64_t operand_bytes(const Plan& plan) const;  // of its operands and results
  // `memory` says where each buffer is. Under AddressSanitizer, the call can reach no others in the arena.
  void run(const Plan& plan, std::span<char* const> memory);
  bool pairs_with_next() const { return pairs_from_threads > 0 && thread_count() >= pairs_from_threads; }
  void run_with(KernelCall& next, const Plan& plan, std::span<char* const> memory);
};

struct Options {
  int64_t budget = 0;  // of the arena, in bytes; 0 for none
  uint32_t disabled_passes = 0;
  Isa isa = Isa::baseline;

  bool operator==(const Options&) const = default;
};

struct Plan {
  Options options;
  Accelerator* device = nullptr;  // of all its buffers
  std::vector<Stage> stages;
  std::unordered_map<int, BufferView> ports;  // where the values of loads and writes are
  std::vector<KernelCall> calls;
  std::vector<Buffer> buffers;
  std::unordered_map<int, Tensor> constants;  // by buffer
  int64_t arena_bytes = 0;
  std::vector<Guard> guards;

  // For a forward pass that is planned together with its backward pass.
  std::vector<Deferred> deferred;
  Pattern backward_pattern;
  // With these steps, the loads of each forward stage give the deferred values.
  std::vector<std::vector<Load>> replay_loads;
  std::vector<Step> replay_steps;

  // The results of derivations, by value, with the write times of their sources.
  struct Kept {
    std::vector<Moment> written_at;
    std::shared_ptr<const Tensor> result;
  };
  std::unordered_map<int, Kept> kept;

  bool running = false;

  int add_buffer(Buffer::Kind kind, int64_t bytes) {
    buffers.push_back({kind, bytes});
    return static_cast<int>(buffers.size()) - 1;
  }
  bool is_backward(const KernelCall& call) const { return stages[call.stage].backward; }
};

// The names of the passes, in the order of their bits in Options::disabled_passes.
std::vector<std::string> pass_names();

// Runs the passes that the plan's options allow, and gives the plan its calls and buffers.
void compile_program(Program& program, Plan& plan);

// Null if the schedules cannot be planned. If the budget cannot be met, the plan exceeds it as little as it
// can.
std::shared_ptr<Plan> compile(const Schedule* forward, const Schedule* backward, Moment steady_since,
                              const Options& options, const Foreseen& foreseen = {});

}  // namespace nbla::exec::plan
