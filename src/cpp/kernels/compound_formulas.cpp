#include "kernels/compound_formulas.hpp"

#include "formulas/activation.hpp"
#include "formulas/arithmetic.hpp"
#include "formulas/normalization.hpp"
#include "kernels/formula_loops.hpp"
#include "kernels/range.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

using namespace formulas;
using Term = CompoundFormula::Term;

template <int index>
struct Input {
  static constexpr int inputs = index + 1;

  NBLA_INLINE static Vec evaluate(const Vec* in) { return in[index]; }
  static constexpr void list(Term*& terms) { *terms++ = {nullptr, index}; }
};

template <class Method, class Formula, class... Operands>
struct Applied {
  using Root = Formula;
  static constexpr int inputs = [] {
    int most = 0;
    ((most = greater(most, Operands::inputs)), ...);
    return most;
  }();

  NBLA_INLINE static Vec evaluate(const Vec* in, const Formula& formula = {}) {
    return Method::apply(formula, Operands::evaluate(in)...);
  }
  static constexpr void list(Term*& terms) {
    *terms++ = {formula_loop<Method, Formula>, 0};
    (Operands::list(terms), ...);
  }
};

template <class Formula, class... Operands>
using Of = Applied<Result<Formula>, Formula, Operands...>;
template <class Formula, class... Operands>
using GradientOf = Applied<Gradient<Formula, 0>, Formula, Operands...>;

// A tree, in the form of a formula's method.
template <class Tree>
struct Whole {
  static constexpr int operands = Tree::inputs;

  template <class... V>
  NBLA_INLINE static Vec apply(const typename Tree::Root& root, V... values) {
    const Vec in[] = {values...};
    return Tree::evaluate(in, root);
  }
};

template <class Tree>
constexpr CompoundFormula compound() {
  CompoundFormula result{{}, Tree::inputs, formula_loop<Whole<Tree>, typename Tree::Root>};
  Term* terms = result.terms;
  Tree::list(terms);
  return result;
}

using Normalized = Of<Normalize, Input<0>, Input<1>, Input<2>, Input<3>, Input<4>>;
using Other = Input<5>;

constexpr CompoundFormula compounds[] = {
    compound<Of<ReLU, Of<Add2, Normalized, Other>>>(),
    compound<Of<ReLU, Of<Add2, Other, Normalized>>>(),
    compound<GradientOf<ReLU, Other, Of<ReLU, Normalized>>>(),
    compound<GradientOf<ReLU6, Other, Of<ReLU6, Normalized>>>(),
    compound<GradientOf<LeakyReLU, Other, Normalized>>(),
    compound<GradientOf<ELU, Other, Normalized>>(),
    compound<GradientOf<Swish, Other, Normalized>>(),
    compound<Of<Add2, Normalized, Other>>(),
    compound<Of<Add2, Other, Normalized>>(),
    compound<Of<ReLU, Normalized>>(),
    compound<Of<ReLU6, Normalized>>(),
    compound<Of<LeakyReLU, Normalized>>(),
    compound<Of<ELU, Normalized>>(),
    compound<Of<Swish, Normalized>>(),
};

}  // namespace

CompoundFormulas compound_formulas() {
  return {compounds, sizeof compounds / sizeof *compounds, formula_loop<Result<Sub2>, Sub2>,
          formula_loop<Result<Mul2>, Mul2>};
}

void accumulate_centered(const float* weights, const float* x, const float* center, float* sums,
                         float* products, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    const Vec c = Vec::load(x + i, used) - Vec::load(center + i, used);
    const Vec h = weights ? Vec::load(weights + i, used) : c;
    (Vec::load(sums + i, used) + h).store(sums + i, used);
    fma(h, c, Vec::load(products + i, used)).store(products + i, used);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
