#include "exec/plan/passes/passes.hpp"
#include "ops/base/chain.hpp"
#include "schema/normalization.hpp"

namespace nbla::exec::plan {
namespace {

// Smaller values stay in the caches, and keeping them costs little.
constexpr int64_t least_elements = 1 << 15;
// Computing a value again is cheap while it is bound by memory, and reads no more than this many large
// arrays.
constexpr int most_sources = 2;
constexpr int most_recomputed_steps = 12;

bool is_bound_by_memory(const Step& step) {
  const auto* op = dynamic_cast<const ChainOp*>(step.op.get());
  return op ? !op->chain().reduces() : match<schema::StandardizeRows>(&step) != nullptr;
}

class Recomputation {
 public:
  explicit Recomputation(Program& program)
      : program_(program), uses_(program), recipes_(program.types.size()) {}

  void run() {
    for (const Step& step : program_.steps) {
      if (!program_.is_backward(step)) choose(step);
    }
    for (const Step& step : program_.steps) {
      Step rewritten = step;
      if (program_.is_backward(step)) repeat_inputs(rewritten);
      rewriter_.keep(std::move(rewritten));
    }
    rewriter_.finish();
  }

 private:
  // How a value of the forward pass can be had in the backward pass without being kept.
  struct Recipe {
    bool exists = false;
    int steps = 0;
    Ids sources;  // the large values that it reads
  };
  using Copies = std::unordered_map<int, int>;

  // Whether a value is there in the backward pass in any case.
  bool is_at_hand(int value) const {
    if (!uses_.producer(value) || uses_.escapes(value)) return true;
    return std::ranges::any_of(uses_.readers(value), [&](const Step* reader) {
      return program_.is_backward(*reader) || (is_view(*reader) && is_read_backward(reader->outputs[0]));
    });
  }
  bool is_read_backward(int value) const {
    const auto readers = uses_.readers(value);
    return !readers.empty() && program_.is_backward(*readers.back());
  }

  void choose(const Step& step) {
    const int result = step.outputs[0];
    const int64_t size = program_.shape(result).count();
    Recipe recipe{true, !is_view(step), {}};
    if (is_view(step) && recipes_[step.inputs[0]].exists) {
      recipe = recipes_[step.inputs[0]];
    } else if (step.recompute) {
      recipe.steps = most_recomputed_steps;
    } else if (!is_bound_by_memory(step) || size < least_elements || !add_inputs(step, size, recipe)) {
      return;
    }
    for (const int output : step.outputs) {
      const bool is_statistic = !step.recompute && program_.shape(output).count() < size;
      if (!uses_.escapes(output) && !is_statistic) recipes_[output] = recipe;
    }
  }

  bool add_inputs(const Step& step, int64_t size, Recipe& recipe) const {
    const auto add_source = [&](int value) {
      if (!recipe.sources.contains(value)) recipe.sources.push_back(value);
    };
    for (int input : step.inputs) {
      if (recipes_[input].exists) {
        recipe.steps += recipes_[input].steps;
        std::ranges::for_each(recipes_[input].sources, add_source);
        continue;
      }
      // A view costs as much to keep as all that it shows.
      bool at_hand = is_at_hand(input);
      while (uses_.producer(input) && is_view(*uses_.producer(input))) {
        input = uses_.producer(input)->inputs[0];
        at_hand = at_hand || is_at_hand(input);
      }
      if (8 * program_.shape(input).count() <= size) continue;
      if (!at_hand) return false;
      add_source(input);
    }
    return recipe.steps <= most_recomputed_steps && recipe.sources.size() <= most_sources;
  }

  bool has_recipe(int value) const {
    return value != none && value < std::ssize(recipes_) && recipes_[value].exists;
  }

  // An elementwise step gets copies of its own, which fuse into it. A kernel needs its operand in memory, and
  // that copy serves all later kernels too.
  void repeat_inputs(Step& step) {
    const bool fuses = dynamic_cast<const ChainOp*>(step.op.get());
    for (int& input : step.inputs) {
      if (!has_recipe(input)) continue;
      const bool costly = recipes_[input].steps >= most_recomputed_steps ||
                          (recipes_[input].sources.size() > 1 && in_memory_.contains(input));
      input = fuses && !costly ? repeat(input, step, fused_) : repeat_in_memory(input, step);
    }
    if (!fuses && !is_view(step)) fused_ = {};
  }

  // A value on the way that follows from one array, such as a residual block's input, is as quickly made
  // again as it is stored now. So it takes no memory until a kernel wants it too.
  int repeat_in_memory(int wanted, const Step& reader) {
    const int copy = repeat(wanted, reader, in_memory_);
    // The steps end with the one that makes the wanted value, and then its views.
    while (!repeated_.empty() && is_view(*repeated_.back())) repeated_.pop_back();
    if (!repeated_.empty()) repeated_.pop_back();
    for (const Step* step : repeated_) {
      const Recipe& recipe = recipes_[step->outputs[0]];
      if (recipe.sources.size() > 1 || recipe.steps >= most_recomputed_steps) continue;
      for (const int output : step->outputs) in_memory_.erase(output);
    }
    return copy;
  }

  int repeat(int wanted, const Step& reader, Copies& copies) {
    repeated_.clear();
    for (std::vector<int> open{wanted}; !open.empty();) {
      if (copies.contains(open.back())) {
        open.pop_back();
        continue;
      }
      Step step = *uses_.producer(open.back());
      const size_t depth = open.size();
      for (int& input : step.inputs) {
        if (!has_recipe(input)) continue;
        const auto copy = copies.find(input);
        if (copy == copies.end())
          open.push_back(input);
        else
          input = copy->second;
      }
      if (open.size() > depth) continue;
      repeated_.push_back(uses_.producer(open.back()));
      for (int& output : step.outputs)
        output = copies[output] = program_.add_value(TensorType(program_.types[output]));
      step.stage = reader.stage;
      rewriter_.keep(std::move(step));
    }
    return copies.at(wanted);
  }

  Program& program_;
  const Uses uses_;
  Rewriter rewriter_{program_};
  std::vector<Recipe> recipes_;
  Copies fused_, in_memory_;
  std::vector<const Step*> repeated_;  // by the latest `repeat`, in order
};

}  // namespace

void recompute_values(Program& program) {
  if (!program.stages.front().backward && program.stages.back().backward) Recomputation(program).run();
}

}  // namespace nbla::exec::plan
