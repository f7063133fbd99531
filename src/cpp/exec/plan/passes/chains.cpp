#include <list>

#include "exec/plan/passes/chain_tails.hpp"
#include "exec/plan/passes/passes.hpp"
#include "ops/base/chain.hpp"

namespace nbla::exec::plan {
namespace {

// Past these, a chain's tiles no longer fit in the first-level cache.
constexpr size_t most_steps = 48;
constexpr int most_inputs = 12;
// Groups that no step can join any more are not worth a longer search.
constexpr size_t most_open_groups = 12;

// Elementwise steps that have been held back, in case more can join them. A group reads only what has already
// been emitted, so groups can be merged, and emitted in any order, without making a cycle.
struct Group {
  Shape shape;
  std::optional<IntList> reduced_axes;
  std::vector<const Step*> steps;
  Ids inputs, elementwise, reduced;  // what it reads, and the two kinds of what it makes

  bool makes(int value) const { return elementwise.contains(value) || reduced.contains(value); }
  bool feeds(const Step& step) const {
    return std::ranges::any_of(step.inputs, [&](int input) { return makes(input); });
  }

  bool can_take(const Group& other) const {
    const auto reads_total = [](const Group& a, const Group& b) {
      return std::ranges::any_of(a.inputs, [&](int input) { return b.reduced.contains(input); });
    };
    const auto is_new = [&](int input) { return !inputs.contains(input) && !makes(input); };
    return shape == other.shape &&
           (!reduced_axes || !other.reduced_axes || reduced_axes == other.reduced_axes) &&
           !reads_total(other, *this) && steps.size() + other.steps.size() <= most_steps &&
           inputs.size() + std::ranges::count_if(other.inputs, is_new) <= most_inputs;
  }

  // `other` may read what this makes, but not the other way round.
  void take(const Group& other) {
    if (other.reduced_axes) reduced_axes = other.reduced_axes;
    steps.insert(steps.end(), other.steps.begin(), other.steps.end());
    for (const int input : other.inputs) {
      if (!inputs.contains(input) && !makes(input)) inputs.push_back(input);
    }
    elementwise.append(other.elementwise);
    reduced.append(other.reduced);
  }
};

class ChainFusion {
 public:
  explicit ChainFusion(Program& program) : program_(program), uses_(program) {}

  void run() {
    int stage = 0;
    steps_.reserve(program_.steps.size());
    for (const Step& step : program_.steps) {
      if (std::exchange(stage, step.stage) != step.stage) emit_if([](const Group&) { return true; });
      if (const auto* op = is_view(step) ? nullptr : dynamic_cast<const ChainOp*>(step.op.get())) {
        add(step, op->chain());
      } else {
        emit_if(
            [&](const Group& group) { return group.feeds(step) || (!is_view(step) && !can_wait(group)); });
        steps_.push_back(step);
      }
    }
    emit_if([](const Group&) { return true; });
    program_.steps = std::move(steps_);
  }

 private:
  void add(const Step& step, const Chain& chain) {
    Group joined{{}, chain.reduces() ? std::optional(chain.reduced_axes) : std::nullopt, {&step}, {}, {}, {}};
    for (const int input : step.inputs) {
      broadcast_into(joined.shape, program_.shape(input));
      if (!joined.inputs.contains(input)) joined.inputs.push_back(input);
    }
    for (int i = 0; i < step.outputs.size(); ++i) {
      (chain.outputs[i].reduction == Reduction::none ? joined.elementwise : joined.reduced)
          .push_back(step.outputs[i]);
    }
    for (auto group = open_.begin(); group != open_.end();) {
      const bool feeds = group->feeds(step);
      if ((feeds || shares_large_input(*group, step)) && group->can_take(joined)) {
        group->take(joined);
        joined = std::move(*group);
      } else if (feeds) {
        emit_group(*group);
      } else {
        ++group;
        continue;
      }
      group = open_.erase(group);
    }
    open_.push_back(std::move(joined));
    if (open_.size() <= most_open_groups) return;
    emit_group(open_.front());
    open_.pop_front();
  }

  bool shares_large_input(const Group& group, const Step& step) const {
    return std::ranges::any_of(step.inputs, [&](int input) {
      return program_.shape(input) == group.shape && group.inputs.contains(input);
    });
  }

  // Waiting past a kernel keeps a group's inputs in memory instead of its result. That is free if it has only
  // one large input, and useful if an elementwise step is going to read the result.
  bool can_wait(const Group& group) const {
    const Step* reader = uses_.only_reader(group.steps.back()->outputs[0]);
    const auto is_large = [&](int input) { return program_.shape(input) == group.shape; };
    return group.reduced.empty() && reader && dynamic_cast<const ChainOp*>(reader->op.get()) &&
           std::ranges::count_if(group.inputs, is_large) <= 1;
  }

  void emit_if(FunctionRef<bool(const Group&)> is_due) {
    open_.remove_if([&](const Group& group) {
      if (!is_due(group)) return false;
      emit_group(group);
      return true;
    });
  }

  void emit_group(const Group& group) {
    Step fused = *group.steps.back();
    if (group.steps.size() > 1) {
      const auto is_outside = [&](const Step* reader) {
        return std::ranges::find(group.steps, reader) == group.steps.end();
      };
      ChainJoiner joiner;
      fused.outputs.clear();
      for (const Step* step : group.steps) {
        joiner.append(step->op, step->inputs, step->outputs);
        for (const int output : step->outputs) {
          if (uses_.escapes(output) || std::ranges::any_of(uses_.readers(output), is_outside))
            fused.outputs.push_back(output);
        }
      }
      fused.op = joiner.finish(fused.outputs);
      fused.inputs = joiner.inputs();
    }
    steps_.push_back(std::move(fused));
  }

  Program& program_;
  const Uses uses_;
  std::list<Group> open_;
  std::vector<Step> steps_;
};

}  // namespace

void fuse_chains(Program& program) {
  ChainFusion(program).run();
  if (program.device) attach_chain_tails(program);
}

}  // namespace nbla::exec::plan
