// The operands that attention reads in a cheaper form than a program spells out: masks, and shared heads.
#pragma once

#include "exec/plan/passes/spelled_out.hpp"

namespace nbla::exec::plan {

// The steps between the scaled scores and their softmax.
struct Masking {
  // Each adds a mask to the scores, or selects between them and a number that excludes a key.
  struct Part {
    const Step* step;
    int scores_input;
  };

  int scores;
  SmallVector<Part, 2> parts = {};  // the last step comes first
  int causal_mask = none;           // one more, which adds -inf above the diagonal

  // None if the kernels cannot read the masks.
  static std::optional<Masking> before(const SpelledOut& reading, int masked_scores);
  // What the parts make of scores that are zero. It is null if there are none.
  Value emit_mask(const Rewriter& rewriter) const;
};

// Keys or values, without the copies of each head that a program makes for the query heads that share it.
Value emit_shared_heads(const SpelledOut& reading, const Rewriter& rewriter, int operand);

}  // namespace nbla::exec::plan
