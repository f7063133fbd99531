// y = x cos + concatenate(-b, a) sin. Here a and b are the halves of x's last axis, as in Llama, or its even
// and odd elements, which the concatenation then interleaves, as in GPT-J.
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/spelled_out.hpp"
#include "schema/arithmetic.hpp"
#include "schema/attention.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

struct Rotation {
  int x, cos = none, sin = none;
  bool interleaved = false;
};

class RotaryMatcher : SpelledOut {
 public:
  using SpelledOut::SpelledOut;

  std::optional<Rotation> ending_in(const Step& sum) const {
    if (!match<schema::Add2>(&sum)) return std::nullopt;
    const Shape& shape = program.shape(sum.outputs[0]);
    const auto is_table = [&](int value) {
      return !program.shape(value).empty() && program.shape(value).dim(-1) == shape.dim(-1);
    };
    for (const int term : {0, 1}) {
      const Step *straight = private_step<schema::Mul2>(sum.inputs[term]),
                 *across = private_step<schema::Mul2>(sum.inputs[1 - term]);
      if (!straight || !across) break;
      for (const int side : {0, 1}) {
        std::optional<Rotation> found = turned_in(across->inputs[side]);
        if (!found || !straight->inputs.contains(found->x) || program.shape(found->x) != shape) continue;
        found->cos = straight->inputs[straight->inputs[0] == found->x];
        found->sin = across->inputs[1 - side];
        if (is_table(found->cos) && is_table(found->sin)) return found;
      }
    }
    return std::nullopt;
  }

 private:
  int before_reshape(int value) const {
    const Step* reshaping = private_step<schema::Reshape>(value);
    return reshaping ? reshaping->inputs[0] : value;
  }

  // The x of which the value is concatenate(-b, a).
  std::optional<Rotation> turned_in(int value) const {
    const Step* joining = private_step<schema::Concatenate>(before_reshape(value));
    if (!joining || joining->inputs.size() != 2) return std::nullopt;
    const Step* negation = private_step<schema::MulScalar>(before_reshape(joining->inputs[0]));
    if (!negation || match<schema::MulScalar>(negation)->val != -1) return std::nullopt;
    const Step *a = private_step<schema::Slice>(before_reshape(joining->inputs[1])),
               *b = private_step<schema::Slice>(negation->inputs[0]);
    if (!a || !b || a->inputs[0] != b->inputs[0]) return std::nullopt;

    const Shape &x = program.shape(a->inputs[0]), &joined = program.shape(joining->outputs[0]);
    if (x.empty() || x.count() == 0 || x != program.shape(value) || x.dim(-1) % 2 != 0 ||
        program.types[a->inputs[0]].dtype != DType::float32 ||
        joined.axis(match<schema::Concatenate>(joining)->axis) != joined.ndim() - 1) {
      return std::nullopt;
    }
    const int64_t half = x.dim(-1) / 2;
    const Layout whole = Layout::dense(x);
    const auto takes = [&](const Step* slicing, int64_t start, int64_t step) {
      return static_cast<const ViewOp&>(*slicing->op).view(whole, program.shape(slicing->outputs[0])) ==
             whole.sliced(x.ndim() - 1, start, half, step);
    };
    if (joined.dim(-1) == x.dim(-1) && takes(a, 0, 1) && takes(b, half, 1)) return Rotation{a->inputs[0]};
    if (joined.dim(-1) == 2 && takes(a, 0, 2) && takes(b, 1, 2))
      return Rotation{.x = a->inputs[0], .interleaved = true};
    return std::nullopt;
  }
};

}  // namespace

void recognize_rotary_embedding(Program& program) {
  if (!has_step<schema::Concatenate>(program) || !has_step<schema::Slice>(program)) return;
  const RotaryMatcher matcher(program);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    if (const std::optional<Rotation> found = matcher.ending_in(step)) {
      rewriter.stand_in_for(step);
      rewriter.replace(step.outputs[0],
                       emit(schema::Rotary{.interleaved = found->interleaved}, rewriter.value(found->x),
                            rewriter.value(found->cos), rewriter.value(found->sin)));
    } else {
      rewriter.keep(step);
    }
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
