// Users' own ops. docs/cpp.md has an example.
#pragma once

#include "nbla/functions.hpp"

namespace nbla {

// A bool, an int64_t, a double, OpInts, OpFloats or a string.
using OpArgument = ops::Argument;
using OpArguments = vector<pair<string, OpArgument>>;

// What each part of an op's definition is told.
class OpQuery {
 public:
  const Shape_t& input_shape(int index = 0) const { return input_shapes_.at(index); }

  // T is a number, a string, or a vector of numbers.
  template <class T>
  T argument(const string& name) const {
    const auto converted = [&]<class Stored>(const Stored& value) -> T {
      if constexpr (std::is_convertible_v<Stored, T>)
        return value;
      else if constexpr (!std::is_same_v<Stored, string> && !std::is_same_v<T, string> &&
                         requires { T(value.begin(), value.end()); })
        return T(value.begin(), value.end());
      else
        NBLA_FAIL("{} was declared with another type than it is read with", name);
    };
    return std::visit(converted, find(name));
  }

  OpQuery(const ops::Op& op, vector<Shape_t> input_shapes)
      : op_(op), input_shapes_(std::move(input_shapes)) {}

 private:
  OpArgument find(const string& name) const;

  const ops::Op& op_;
  vector<Shape_t> input_shapes_;
};

// Arrays of float32, contiguous and in logical order.
class OpCall : public OpQuery {
 public:
  const float* input(int index = 0) const;
  float* output(int index = 0) const;
  Shape_t output_shape(int index = 0) const;
  Size_t output_size(int index = 0) const;

  OpCall(const ops::Op& op, const ops::Call& call);

 private:
  const ops::Call& call_;
};

// Variables without values. Only those that the gradients are made from are kept for the backward pass.
class OpGradient : public OpQuery {
 public:
  const CgVariablePtr& input(int index = 0) const { return inputs_.at(index); }
  const CgVariablePtr& output(int index = 0) const { return outputs_.at(index); }
  // The gradient of an output.
  const CgVariablePtr& dy(int index = 0) const { return dys_.at(index); }

  OpGradient(const ops::Op& op, const ops::Values& inputs);

 private:
  vector<CgVariablePtr> inputs_, outputs_, dys_;
};

// An op must be pure: its outputs follow from its inputs and arguments alone. The planner may run it twice,
// or merge two equal calls.
struct OpDefinition {
  string name;
  vector<string> inputs = {"x"};
  OpArguments arguments = {};  // with their defaults, which give their types
  int outputs = 1;

  // Checks the inputs, and gives the shape of each output. Without it, all inputs and outputs have one shape.
  std::function<vector<Shape_t>(const OpQuery&)> shapes = {};
  // Writes every element of every output. It may run on any thread, and without Python's GIL.
  std::function<void(const OpCall&)> forward = {};
  // The gradient of each input, or nullptr for none, written with nbla::functions and other custom ops. It
  // serves backward, nn.grad and the planner. Without it, backward stops at this op.
  std::function<vector<CgVariablePtr>(const OpGradient&)> grad = {};
};

// A registered op. It stays registered until the process ends.
class CustomOp {
 public:
  // Raises if the name is taken.
  explicit CustomOp(OpDefinition definition);

  // Adds a node, as the functions of nbla::functions do: squash({x}, {{"alpha", 2.0}}).
  OpOutputs operator()(const vector<CgVariablePtr>& inputs, const OpArguments& arguments = {}) const;

  const OpDefinition& definition() const { return *definition_; }

 private:
  const OpDefinition* definition_;
};

// Covers [0, count) with calls of body(begin, end), on the library's threads. `item_cost` is about the number
// of floats that one item reads and writes; small jobs stay on the calling thread.
void parallel_for(Size_t count, Size_t item_cost, const std::function<void(Size_t, Size_t)>& body);

}  // namespace nbla
