// Reading a program backwards, for the passes that recognise a function which is spelled out in small steps.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

class SpelledOut {
 public:
  explicit SpelledOut(const Program& program) : program(program), uses(program) {}

  // The step that makes the value, if it is that op and has just one reader, with which it can be fused away.
  template <class Args>
  const Step* private_step(int value) const {
    return value != none && uses.only_reader(value) && match<Args>(uses.producer(value))
               ? uses.producer(value)
               : nullptr;
  }

  // The step that alone reads a step's result, if it is that op.
  template <class Args>
  const Step* next(const Step* step) const {
    const Step* reader = step ? uses.only_reader(step->outputs[0]) : nullptr;
    return match<Args>(reader) ? reader : nullptr;
  }

  // The number that a value is known to be.
  std::optional<double> number(int value) const {
    const auto found = program.constants.find(value);
    if (found == program.constants.end() || found->second.shape.count() != 1 ||
        found->second.dtype != DType::float32) {
      return std::nullopt;
    }
    return *found->second.data();
  }

  const Program& program;
  const Uses uses;
};

}  // namespace nbla::exec::plan
