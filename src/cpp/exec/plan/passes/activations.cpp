// Exporters, and programs older than a function, write y = c x gate(p(x)) in many ways. Each is brought to
// that form, with p as a polynomial, and compared with the known activations.
#include <array>
#include <cmath>
#include <numbers>

#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/spelled_out.hpp"
#include "formulas/activation.hpp"
#include "schema/arithmetic.hpp"
#include "schema/math.hpp"
#include "schema/rectifiers.hpp"

namespace nbla::exec::plan {
namespace {

constexpr int most_degree = 3, most_nesting = 8;
using Polynomial = std::array<double, most_degree + 1>;  // the lowest power first

// Constants come rounded to float32.
bool is_close(double a, double b) { return std::abs(a - b) <= 2e-7 * std::abs(b); }

std::optional<Polynomial> times(const std::optional<Polynomial>& a, const std::optional<Polynomial>& b) {
  if (!a || !b) return std::nullopt;
  Polynomial product{};
  for (int i = 0; i <= most_degree; ++i) {
    for (int j = 0; j <= most_degree; ++j) {
      const double term = (*a)[i] * (*b)[j];
      if (term == 0) continue;
      if (i + j > most_degree) return std::nullopt;
      product[i + j] += term;
    }
  }
  return product;
}

std::optional<Polynomial> plus(std::optional<Polynomial> a, const std::optional<Polynomial>& b) {
  if (!a || !b) return std::nullopt;
  for (int i = 0; i <= most_degree; ++i) (*a)[i] += (*b)[i];
  return a;
}

struct Activation {
  OpPtr op;
  int x;
};

class ActivationMatcher : SpelledOut {
 public:
  using SpelledOut::SpelledOut;

  std::optional<Activation> ending_in(const Step& last) const {
    Factors factors;
    if (!add_factors_of(last, factors, 0) || factors.values.size() != 2) return std::nullopt;
    for (const int side : {0, 1}) {
      const int x = factors.values[side];
      if (program.shape(x) != program.shape(last.outputs[0])) continue;
      if (OpPtr op = gated(factors.number, x, factors.values[1 - side])) return Activation{op, x};
    }
    return std::nullopt;
  }

 private:
  struct Factors {
    double number = 1;
    Ids values;
  };

  // False if the step is no product.
  bool add_factors_of(const Step& step, Factors& factors, int depth) const {
    if (const std::optional<double> factor = scaling(step)) {
      factors.number *= *factor;
      add_factor(step.inputs[0], factors, depth);
      return true;
    }
    if (!match<schema::Mul2>(&step)) return false;
    for (const int input : step.inputs) add_factor(input, factors, depth);
    return true;
  }

  void add_factor(int value, Factors& factors, int depth) const {
    const Step* step = depth < most_nesting && uses.only_reader(value) ? uses.producer(value) : nullptr;
    if (!step || !add_factors_of(*step, factors, depth + 1)) factors.values.push_back(value);
  }

  std::optional<double> scaling(const Step& step) const {
    if (const auto* product = match<schema::MulScalar>(&step)) return product->val;
    const std::optional<double> divisor = match<schema::Div2>(&step) ? number(step.inputs[1]) : std::nullopt;
    return divisor ? std::optional(1 / *divisor) : std::nullopt;
  }

  // The op that computes factor x gate.
  OpPtr gated(double factor, int x, int gate) const {
    const auto applies_to = [&](const Step* function, const Polynomial& wanted) {
      const std::optional<Polynomial> found =
          function ? in_terms_of(x, function->inputs[0], 0) : std::nullopt;
      return found && std::ranges::equal(*found, wanted, is_close);
    };
    if (factor == 1 && applies_to(private_step<schema::Sigmoid>(gate), {0, 1}))
      return make_op(schema::Swish{});
    const Step* sum = private_step<schema::AddScalar>(gate);
    if (!sum || match<schema::AddScalar>(sum)->val != 1 || factor != 0.5) return nullptr;
    if (applies_to(private_step<schema::Erf>(sum->inputs[0]), {0, 1 / std::numbers::sqrt2}))
      return make_op(schema::ExactGELU{});
    using formulas::GELU;
    if (applies_to(private_step<schema::Tanh>(sum->inputs[0]), {0, GELU::linear / 2, 0, GELU::cubic / 2}))
      return make_op(schema::GELU{});
    return nullptr;
  }

  std::optional<Polynomial> in_terms_of(int x, int value, int depth) const {
    if (value == x) return Polynomial{0, 1};
    const Step* step = uses.producer(value);
    if (!step || !uses.only_reader(value) || depth == most_nesting) return std::nullopt;
    const auto operand = [&](int i) { return in_terms_of(x, step->inputs[i], depth + 1); };
    if (const std::optional<double> factor = scaling(*step)) return times(operand(0), Polynomial{*factor});
    if (const auto* sum = match<schema::AddScalar>(step)) return plus(operand(0), Polynomial{sum->val});
    if (match<schema::Add2>(step)) return plus(operand(0), operand(1));
    if (match<schema::Mul2>(step)) return times(operand(0), operand(1));
    const auto* power = match<schema::PowScalar>(step);
    if (!power || (power->val != 2 && power->val != 3)) return std::nullopt;
    const std::optional<Polynomial> base = operand(0), square = times(base, base);
    return power->val == 2 ? square : times(square, base);
  }
};

}  // namespace

void recognize_activations(Program& program) {
  const auto is_gate = [](const Step& step) {
    return match<schema::Erf>(&step) || match<schema::Tanh>(&step) || match<schema::Sigmoid>(&step);
  };
  if (std::ranges::none_of(program.steps, is_gate)) return;
  const ActivationMatcher matcher(program);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    if (const std::optional<Activation> found = matcher.ending_in(step)) {
      rewriter.stand_in_for(step);
      rewriter.replace(step.outputs[0], emit_all(found->op, {rewriter.value(found->x)})[0]);
    } else {
      rewriter.keep(step);
    }
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
