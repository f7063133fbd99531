// Formulas that often follow each other, as one loop that keeps their values in registers. A chain of them is
// otherwise bound by its stores to the first-level cache, during which nothing comes from memory.
#pragma once

#include "kernels/dispatch.hpp"
#include "kernels/formula_loop.hpp"

namespace nbla::kernels {

struct CompoundFormula {
  // A formula that is applied to the terms after it, or without a loop, an input.
  struct Term {
    FormulaLoop loop;
    int input;
  };

  Term terms[12];  // the tree in prefix order. Only its root may have arguments.
  int inputs;
  FormulaLoop loop;
};

struct CompoundFormulas {
  const CompoundFormula* list;  // in the same order for each instruction set, the largest first
  int count;
  FormulaLoop difference, product;  // those of Sub2 and Mul2
};
NBLA_KERNEL(compound_formulas, CompoundFormulas());

// The sums of a normalisation. With c = x - center and h = `weights`, or c if that is null:
// sums += h and products += h c.
NBLA_KERNEL(accumulate_centered, void(const float* weights, const float* x, const float* center, float* sums,
                                      float* products, int64_t count));

}  // namespace nbla::kernels
