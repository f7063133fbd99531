// With d = x - shift and e = mean(d), `moments_of` spells the mean as shift + e, and the variance as
// max(mean(d d) - e e, 0). Neither depends on the shift, for which no tile could wait.
#include "exec/plan/passes/moments.hpp"

#include "core/thread_pool.hpp"
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "exec/plan/passes/spelled_out.hpp"
#include "kernels/moments.hpp"
#include "kernels/range.hpp"
#include "schema/arithmetic.hpp"
#include "schema/reduction.hpp"

namespace nbla::exec::plan {
namespace {

// Fewer would leave most of a vector unused.
constexpr int64_t least_channels = 8;

class ChannelMoments final : public KernelOp {
 public:
  explicit ChannelMoments(int axis) : axis_(axis) {}

  const OpInfo& info() const override { return description; }
  Types infer(const Values& in) const override {
    const Shape statistics = Shape(in[0].ndim(), 1).with_dim(axis_, in[0].dim(axis_));
    return {{statistics}, {statistics}};
  }
  void arrange(Arrangement& a) const override {
    a.require(0, with_axis_last(a.input(0).shape.ndim(), axis_));
  }
  int64_t workspace(const Call& call) const override {
    const Shape& x = call.in[0].shape;
    return part_count(x) * kernels::tally_doubles(x[axis_]) * sizeof(double);
  }
  void run(const Call& call) const override {
    const Shape& x = call.in[0].shape;
    const int64_t columns = x[axis_], parts = part_count(x);
    double* const tallies = static_cast<double*>(call.workspace);
    parallel_for(parts, x.count() / parts, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        const kernels::Range rows = kernels::piece(x.count() / columns, parts, part);
        kernels::tally_rows(call.in[0].data() + rows.begin * columns, rows.size(), columns,
                            tallies + part * kernels::tally_doubles(columns), false);
      }
    });
    kernels::moments_of_tallies(tallies, parts, columns, call.out[0].data(), call.out[1].data());
  }

  static constexpr InputInfo inputs[] = {{.name = "x"}};
  static constexpr OpInfo description{.class_name = "ChannelMoments",
                                      .function_name = "channel_moments",
                                      .inputs = inputs,
                                      .outputs = 2,
                                      .internal = true};

 private:
  // Each part ends with a pass over its tally in double, which so many rows outweigh.
  int64_t part_count(const Shape& x) const {
    constexpr int64_t least_rows = 96, least_floats = 1 << 14, most_parts = 256;
    return kernels::bounded(std::min(x.count() / x[axis_] / least_rows, x.count() / least_floats), 1,
                            most_parts);
  }

  int axis_;
};

struct SpelledMoments {
  int x, channel_axis, mean;
};

class MomentsMatcher : SpelledOut {
 public:
  using SpelledOut::SpelledOut;

  std::optional<SpelledMoments> ending_in(const Step& clamp) const {
    const auto* bound = match<schema::MaximumScalar>(&clamp);
    const Step* difference = bound && bound->val == 0 ? private_step<schema::Sub2>(clamp.inputs[0]) : nullptr;
    if (!difference) return std::nullopt;
    const int excess = squared_in(difference->inputs[1]);
    const Step *sum = sum_behind_mean(excess), *sum_of_squares = sum_behind_mean(difference->inputs[0]);
    if (!sum || !sum_of_squares || squared_in(sum_of_squares->inputs[0]) != sum->inputs[0])
      return std::nullopt;
    const IntList& axes = match<schema::SumOver>(sum)->axes;
    const Step* centering = uses.producer(sum->inputs[0]);
    if (!match<schema::Sub2>(centering) || match<schema::SumOver>(sum_of_squares)->axes != axes)
      return std::nullopt;

    const int x = centering->inputs[0], shift = centering->inputs[1];
    const Shape &shape = program.shape(x), &statistics = program.shape(excess);
    int axis = 0;
    while (axes.contains(axis)) ++axis;
    if (axes.size() + 1 != shape.ndim() || shape != program.shape(sum->inputs[0]) || shape.count() == 0 ||
        program.shape(shift) != statistics || program.shape(clamp.outputs[0]) != statistics ||
        shape[axis] < least_channels || !comes_from_product(x)) {
      return std::nullopt;
    }
    for (const Step* reader : uses.readers(excess)) {
      if (match<schema::Add2>(reader) && reader->inputs[0] == shift && reader->stage == clamp.stage)
        return SpelledMoments{x, axis, reader->outputs[0]};
    }
    return std::nullopt;
  }

 private:
  int squared_in(int value) const {
    const Step* product = private_step<schema::Mul2>(value);
    return product && product->inputs[0] == product->inputs[1] ? product->inputs[0] : none;
  }

  const Step* sum_behind_mean(int value) const {
    const Step* quotient = value == none ? nullptr : uses.producer(value);
    const Step* sum =
        match<schema::Div2>(quotient) ? private_step<schema::SumOver>(quotient->inputs[0]) : nullptr;
    if (!sum) return nullptr;
    const int64_t terms = program.shape(sum->inputs[0]).permuted(match<schema::SumOver>(sum)->axes).count();
    return number(quotient->inputs[1]) == static_cast<float>(terms) ? sum : nullptr;
  }

  // Its channels then lie innermost.
  bool comes_from_product(int value) const {
    const Step* step = uses.producer(value);
    while (step && is_view(*step)) step = uses.producer(step->inputs[0]);
    return step && multiplies_by_weights(*step);
  }
};

}  // namespace

bool is_channel_moments(const Op& op) { return &op.info() == &ChannelMoments::description; }

void recognize_moments(Program& program) {
  if (!has_step<schema::MaximumScalar>(program)) return;
  const MomentsMatcher matcher(program);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const std::optional<SpelledMoments> found = matcher.ending_in(step);
    if (!found) {
      rewriter.keep(step);
      continue;
    }
    rewriter.stand_in_for(step);
    const Values moments =
        emit_all(std::make_shared<ChannelMoments>(found->channel_axis), {rewriter.value(found->x)});
    rewriter.replace(found->mean, moments[0]);
    rewriter.replace(step.outputs[0], moments[1]);
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
