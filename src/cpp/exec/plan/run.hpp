#pragma once

#include "core/threads/task_recorder.hpp"
#include "exec/gradient_watch.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// One run of a plan: its arena, and the arrays that it has read or made.
//
// A forward pass that was planned with its backward pass leaves the arrays between them deferred to its run,
// which keeps it alive. If anything but that backward pass reads one, the run computes them all, from the
// arrays as the forward pass saw them. So the graph always looks as if the interpreter had run.
class Run final : public Recipe, public std::enable_shared_from_this<Run> {
 public:
  explicit Run(std::shared_ptr<Plan> plan);

  // Runs the stages of the schedule's direction. The schedule has the pattern that they were planned for.
  void execute(const Schedule& schedule, const GradientWatch& watch = {});

  // Whether the rest of the plan is what this backward pass would do, on values that are all still there.
  bool continues_with(const Schedule& backward) const;

  void materialize() override;

  // Tells the planner what became of the deferred values. The root is that of the other backward pass.
  enum class Outcome { as_planned, other_backward, replayed };
  std::function<void(Outcome, const CgVariablePtr& root)> on_outcome;

  // Runs every call once, changing no array, and gives the seconds that each took and its algorithms.
  struct Measurement {
    double seconds = 0;
    std::vector<std::string> algorithms;
    TaskTimes tasks;  // if the thread has a TaskRecorder; the first call of a pair has those of both
  };
  std::vector<Measurement> measure(const Schedule* forward, const Schedule* backward);

 private:
  void allocate_arena();
  void load(int stage, const Schedule& schedule);
  Tensor fetch(const Load& load, const Schedule& schedule);
  Tensor derive(const Load& load, const Schedule& schedule);
  void run_calls(int stage, size_t end = SIZE_MAX);
  void run_next(size_t end);  // a call, or a pair that lies before `end`
  std::vector<Write> run_to_final_gradients(int stage, const Schedule& schedule, FinalGradients& finals);
  void write(std::span<const Write> writes, const Schedule& schedule);

  std::shared_ptr<Plan> plan_;
  Storage arena_;
  std::vector<Storage> held_;  // of each buffer outside the arena
  std::vector<char*> memory_;  // of each buffer
  size_t next_call_ = 0;
  bool awaits_backward_ = false;
  bool measuring_ = false;
  std::vector<std::weak_ptr<SyncedArray>> deferred_;
  std::vector<std::pair<int, Tensor>> replay_inputs_;
};

// Whether the arrays have the dtypes that the plan's stages of this direction rely on.
bool guards_hold(const Plan& plan, const Schedule& schedule);

}  // namespace nbla::exec::plan
