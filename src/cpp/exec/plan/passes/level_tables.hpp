// An elementwise function of bytes has only 256 results, however many steps spell it out.
#pragma once

#include "exec/plan/passes/level_buffers.hpp"

namespace nbla::exec::plan {

// Follows a program's steps in order, and works out those results for each value that has them.
class LevelTables {
 public:
  // `in_buffers` grows as the caller goes through the steps.
  LevelTables(const Program& program, const std::unordered_map<int, ValueInBuffer>& in_buffers)
      : program_(program), in_buffers_(in_buffers) {}

  // If the step rounds such a function, this emits the lookup that gives its result.
  std::optional<ValueInBuffer> follow(const Step& step);

 private:
  struct Tabulated {
    ValueInBuffer source;
    Tensor results;  // for each level of the source
  };

  std::optional<Tabulated> tabulated(int value) const;
  std::optional<Tabulated> apply(const Step& step) const;

  const Program& program_;
  const std::unordered_map<int, ValueInBuffer>& in_buffers_;
  std::unordered_map<int, Tabulated> functions_;
};

}  // namespace nbla::exec::plan
