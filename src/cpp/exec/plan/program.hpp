// A schedule lowered to pure steps over numbered values, each written once. This is what the passes rewrite.
#pragma once

#include <unordered_map>

#include "exec/schedule.hpp"

namespace nbla::exec::plan {

constexpr int none = -1;
using Ids = SmallVector<int, 4>;

// A kernel or a view.
struct Step {
  OpPtr op;
  Ids inputs;  // none for an absent one
  Ids outputs;
  int stage = 0;
  const char* owner = "";  // the function that errors are blamed on
  bool recompute = false;  // the program asked for its results not to be kept
  bool half = false;       // as in Target
  bool bfloat16 = false;   // a device may round this product's arrays to bfloat16
};

struct Derivation;

// A value that is read from an array when its stage begins.
struct Load {
  int value;
  TensorType type;
  Place place{none};
  AxisOrder order = {};                                    // the array's, when it was traced
  int like = none;                                         // the value that an earlier stage stored there
  bool steady = false;                                     // likely to be the same at the next run
  std::shared_ptr<const Derivation> derivation = nullptr;  // instead of `place`
};

// Steps on steady arrays alone, whose result is kept from run to run.
struct Derivation {
  std::vector<Load> sources;
  std::unordered_map<int, Tensor> constants;
  std::vector<Step> steps;
  int result;
  std::string fingerprint = {};  // equal for those that compute the same of their sources; empty if unknown
};

// What happens to an array when its stage ends.
struct Write {
  enum class Kind { store, add, zero, clear, defer };

  Kind kind;
  Place place;
  int value = none;  // for store and add
  DType dtype = DType::float32;
  bool frees_early = false;  // the array's old contents can go before the steps run
};

// A stretch of a pass in which nothing outside can look at the arrays or change them.
struct Stage {
  bool backward = false;
  std::vector<Load> loads = {};
  std::vector<Write> writes = {};
  int opaque_task = none;  // the interpreter runs it after the writes
};

struct Program {
  std::vector<TensorType> types;  // of each value
  std::unordered_map<int, Tensor> constants;
  std::vector<Step> steps;  // in order, stage after stage
  std::vector<Stage> stages;
  Accelerator* device = nullptr;  // where all the steps run

  int add_value(TensorType type) {
    types.push_back(std::move(type));
    return static_cast<int>(types.size()) - 1;
  }
  const Shape& shape(int value) const { return types[value].shape; }
  bool is_backward(const Step& step) const { return stages[step.stage].backward; }
};

// Who makes and who reads each value. It describes the program as it was when this was made.
class Uses {
 public:
  explicit Uses(const Program& program);

  const Step* producer(int value) const { return producers_[value]; }
  // Once for each operand, in program order.
  std::span<const Step* const> readers(int value) const {
    return std::span(readers_).subspan(first_reader_[value], first_reader_[value + 1] - first_reader_[value]);
  }
  bool escapes(int value) const { return escapes_[value]; }
  // Null unless exactly one operand, of a step in the producer's stage, reads the value and nothing else
  // does.
  const Step* only_reader(int value) const;

 private:
  std::vector<const Step*> producers_, readers_;
  std::vector<int> first_reader_;
  std::vector<bool> escapes_;
};

// The step's arguments if it is that op, else null.
template <class Args>
const Args* match(const Step* step) {
  return step ? step->op->as<Args>() : nullptr;
}

inline bool is_view(const Step& step) { return step.op->kind() == Op::Kind::view; }

// The builder side of a program: emitted ops become steps. Composites are expanded.
class StepRecorder {
 public:
  StepRecorder(Program& program, std::vector<Step>& steps) : program_(program), steps_(steps) {}

  Values record(const OpPtr& op, const Values& inputs);
  Value value(int id) const;
  static int id(const Value& value);

  // New steps take their stage, owner and flags from this.
  Step model;

 private:
  Program& program_;
  std::vector<Step>& steps_;
};

// Makes a program's next list of steps from its present one, which stays readable until `finish`.
class Rewriter final : public Builder {
 public:
  explicit Rewriter(Program& program);

  Values apply(const OpPtr& op, const Values& inputs) override { return recorder_.record(op, inputs); }

  // What is emitted from here on counts as part of `step`.
  void stand_in_for(const Step& step);
  void keep(Step step);
  // Later steps and writes read `now` where they read `old`.
  void replace(int old, int now);
  void replace(int old, const Value& now) { replace(old, StepRecorder::id(now)); }

  int current(int id) const { return id == none || id >= std::ssize(renamed_) ? id : renamed_[id]; }
  Value value(int id) const { return recorder_.value(current(id)); }

  void finish();

 private:
  Program& program_;
  std::vector<Step> steps_;
  StepRecorder recorder_{program_, steps_};
  std::vector<int> renamed_;
  const Scope scope_{*this};
};

// Drops the steps and loads that no write depends on.
void remove_dead_code(Program& program);

// The steps that `results` depend on, in order.
std::vector<Step> steps_for(const std::vector<Step>& steps, std::span<const int> results, size_t value_count);

// Runs steps one by one, as the interpreter would. `known` holds their inputs; gives `results`.
std::vector<Tensor> evaluate(const std::vector<Step>& steps, std::unordered_map<int, Tensor> known,
                             std::span<const int> results, Accelerator* device = nullptr);

}  // namespace nbla::exec::plan
