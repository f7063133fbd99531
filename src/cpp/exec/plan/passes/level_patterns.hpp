// Finding quantisation in the plain formulas that a model spells it out in.
#pragma once

#include "exec/plan/program.hpp"
#include "ops/levels.hpp"

namespace nbla::exec::plan {

// A number, or a value that is broadcast.
struct Coefficient {
  Value in(const Rewriter& rewriter) const { return value == none ? Value(number) : rewriter.value(value); }
  auto operator<=>(const Coefficient&) const = default;

  float number = 0;
  int value = none;
};

using ViewSteps = SmallVector<const Step*, 4>;  // the last comes first

// scale * (clamp(rint(source / divisor) + zero, 0, highest) - zero), under some views. Each coefficient has
// one element, and `zero` is a whole number from 0 to `highest`, which is at most 255.
struct QuantizedActivations {
  int source;
  ViewSteps views;
  Coefficient divisor{1}, zero{}, scale{1};
  float highest = 0;
  bool is_on_grid = false;  // a step has rounded `source` so already
};

// scales * (levels - zeros), under some views. `levels` holds bytes, and `zeros` whole numbers in their
// range.
struct QuantizedWeights {
  int levels;
  ViewSteps views;
  Coefficient zeros{}, scales{1};
};

class LevelPatterns {
 public:
  LevelPatterns(const Program& program, const Uses& uses) : program_(program), uses_(uses) {}

  std::optional<QuantizedActivations> activations(int value) const;
  std::optional<QuantizedWeights> weights(int value) const;

 private:
  struct Bounds {
    float low, high;
  };

  const Step* skip_moves(int& value, ViewSteps& views) const;
  Coefficient coefficient(int value) const;
  std::optional<Bounds> skip_clamp(int& value) const;
  bool is_whole_within(const Coefficient& coefficient, Bounds bounds) const;

  const Program& program_;
  const Uses& uses_;
};

bool pads_with_zeros(const Step* step);
// Whether it multiplies by 1 or adds 0.
bool changes_no_number(const Step* step);

}  // namespace nbla::exec::plan
