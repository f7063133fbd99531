#include "ops/base/tape.hpp"

#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {
namespace {

// Records a function's ops without running them, then works out what its gradient needs.
class Tape final : public Builder {
 public:
  Tape(Expansion function, const GradQuery& query) {
    const Scope scope(*this);
    for (int i = 0; i < query.inputs.size(); ++i) {
      inputs_.push_back(query.inputs[i] ? add_value(query.inputs[i].type(), query.wants(i)) : Value());
    }
    outputs_ = function(inputs_);
    for (int i = outputs_.size() - 1; i >= 0; --i) {
      if (entry(outputs_[i]).computed) entry(outputs_[i]).output = i;
    }
    mark_needed();
  }

  Values apply(const OpPtr& op, const Values& inputs) override {
    Step step{op, {inputs, {}}, {}, {}};
    for (int i = 0; i < inputs.size(); ++i) {
      step.query.wanted.push_back(inputs[i] && entry(inputs[i]).varies && op->info().differentiable(i));
    }
    for (TensorType& type : checked_infer(*op, inputs)) {
      const bool varies = step.query.wanted.contains(true) && is_floating(type.dtype);
      step.outputs.push_back(add_value(std::move(type), varies));
      entry(step.outputs.back()).computed = true;
    }
    steps_.push_back(std::move(step));
    return steps_.back().outputs;
  }

  Reads reads() const {
    Reads result;
    for (int i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i] && entry(inputs_[i]).needed) result = result | Reads::input(i);
    }
    for (int i = 0; i < outputs_.size(); ++i) {
      if (entry(outputs_[i]).needed && entry(outputs_[i]).output == i) result = result | Reads::output(i);
    }
    return result;
  }

  void differentiate(Grad& g) {
    compute_needed(g);
    for (int i = 0; i < outputs_.size(); ++i) {
      if (g.has_dy(i) && entry(outputs_[i]).varies) accumulate(entry(outputs_[i]).gradient, g.dy(i));
    }
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) pull_back(*step);
    for (int i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i] && entry(inputs_[i]).gradient) g.add(i, entry(inputs_[i]).gradient);
    }
  }

 private:
  struct Entry : ValueNode {
    bool varies = false;    // with an input whose gradient is wanted
    bool computed = false;  // by a step, as opposed to being an input
    bool reached = false;   // by the gradient of some output
    bool needed = false;    // by a rule, or to compute something that is
    int output = -1;        // the function's output that it can be read from
    Value actual, gradient;
  };

  struct Step {
    OpPtr op;
    GradQuery query;
    Values outputs;
    Reads reads;
    bool runs = false;
  };

  static Entry& entry(const Value& value) {
    return const_cast<Entry&>(static_cast<const Entry&>(*value.node()));
  }

  static Value add_value(TensorType type, bool varies) {
    auto node = std::make_shared<Entry>();
    node->type = std::move(type);
    node->varies = varies;
    return Value(std::move(node));
  }

  // The actual values where they are known, and the entries themselves as placeholders elsewhere.
  static Values actual(const Values& values) {
    Values result;
    for (const Value& value : values)
      result.push_back(value && entry(value).actual ? entry(value).actual : value);
    return result;
  }

  void mark_needed() {
    for (const Value& output : outputs_) entry(output).reached = entry(output).varies;
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      const bool reached =
          std::ranges::any_of(step->outputs, [](const Value& v) { return entry(v).reached; });
      if (reached) step->reads = step->op->grad_reads(step->query);
      for (int i = 0; i < step->outputs.size(); ++i) {
        Entry& output = entry(step->outputs[i]);
        output.needed |= step->reads.has_output(i);
        step->runs |= output.needed && output.output < 0;
      }
      for (int i = 0; i < step->query.inputs.size(); ++i) {
        if (!step->query.inputs[i]) continue;
        Entry& input = entry(step->query.inputs[i]);
        input.needed |= step->runs || step->reads.has_input(i);
        input.reached |= reached && step->query.wants(i) && input.varies;
      }
    }
  }

  void compute_needed(const Grad& g) {
    for (int i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i] && entry(inputs_[i]).needed) entry(inputs_[i]).actual = g.input(i);
    }
    for (const Step& step : steps_) {
      const Values results = step.runs ? emit_all(step.op, actual(step.query.inputs)) : Values();
      for (int i = 0; i < step.outputs.size(); ++i) {
        Entry& output = entry(step.outputs[i]);
        if (output.needed) output.actual = output.output >= 0 ? g.output(output.output) : results[i];
      }
    }
  }

  static void pull_back(const Step& step) {
    Values gradients;
    for (const Value& output : step.outputs) gradients.push_back(std::exchange(entry(output).gradient, {}));
    if (std::ranges::any_of(gradients, &Value::operator bool)) {
      Grad g({actual(step.query.inputs), step.query.wanted}, actual(step.outputs), step.reads,
             std::move(gradients));
      step.op->grad(g);
      for (int i = 0; i < g.results().size(); ++i) {
        if (g.results()[i]) accumulate(entry(step.query.inputs[i]).gradient, g.results()[i]);
      }
    }
    for (const Value& output : step.outputs) entry(output).actual = {};
  }

  Values inputs_, outputs_;
  std::vector<Step> steps_;
};

}  // namespace

Reads reads_through(Expansion function, const GradQuery& query) { return Tape(function, query).reads(); }

void differentiate_through(Expansion function, Grad& g) { Tape(function, g).differentiate(g); }

}  // namespace nbla::ops
