// Attention as one kernel, which the planner puts in place of its products and softmax.
#include "kernels/attention.hpp"

#include "ops/base/checks.hpp"
#include "ops/base/op.hpp"
#include "schema/attention.hpp"

namespace nbla::ops {
namespace {

enum AttentionInput { q, keys, v, mask, dy, log_sums, forward_result };

// The kernels want the features adjacent: the last axis, but for `keys` the one before.
int feature_axis(int input, int ndim) { return ndim - (input == keys ? 2 : 1); }

// The order that the input has if the kernels can read it so. Results take it too, so that heads which were
// split off by a transposition are joined again without a copy.
AxisOrder arrange_input(Arrangement& a, int input) {
  const Layout& layout = a.input(input);
  const int axis = feature_axis(input, layout.shape.ndim());
  if (layout.strides[axis] == 1) {
    a.accept_any(input);
    if (layout.order().back() == axis) return layout.order();
  } else {
    a.require(input, with_axis_last(layout.shape.ndim(), axis));
  }
  return with_axis_last(layout.shape.ndim(), axis);
}

void arrange_mask(Arrangement& a) {
  if (a.has_input(mask) && a.input(mask).strides.back() == 1) a.accept_any(mask);
}

// Null unless the view's elements have that size. A plan may hand the gradient what it has saved in bfloat16,
// and the forward kernel a cache in float16.
template <class T>
kernels::Heads<T> heads(const View& view, bool transposed = false) {
  if (size_of(view.dtype) != sizeof(T)) return {};
  IntList strides = view.strides;
  while (strides.size() < 4) strides.insert(0, 0);
  return {view.data<T>(), strides[0], strides[1], strides[transposed ? 3 : 2]};
}

int64_t head_count(const Shape& operand) { return operand.ndim() > 2 ? operand.dim(-3) : 1; }

Shape scores_shape(const Shape& queries, const Shape& all_keys) {
  return queries.with_dim(-1, all_keys.dim(-1));
}

// Operands have up to two leading axes, and are not empty. The last of those counts the heads, of which keys
// and values may have fewer than queries. Gives the result's shape.
Shape check_operands(const Values& in) {
  const Shape& queries = in[q].shape();
  check_number("the rank of q", queries.ndim(), 2, 4);
  for (const AttentionInput input : {q, keys, v}) {
    NBLA_REQUIRE(in[input].ndim() == queries.ndim() && in[input].shape().count() > 0,
                 "q, keys and v must have one rank and not be empty, got {}, {} and {}", queries,
                 in[keys].shape(), in[v].shape());
  }
  const Shape scores = scores_shape(queries, in[keys].shape());
  const auto leading_axes = [&](AttentionInput input) {
    const Shape batch = queries.slice(0, queries.ndim() - 2);
    const int64_t count = head_count(in[input].shape());
    return batch.empty() || batch.dim(-1) % count != 0 ? batch : batch.with_dim(-1, count);
  };
  check_shape("keys", in[keys], leading_axes(keys) + IntList{queries.dim(-1), scores.dim(-1)});
  check_shape("v", in[v], leading_axes(v) + IntList{scores.dim(-1), in[v].dim(-1)});
  scores.validate();
  if (in[mask]) {
    Shape masked = scores;
    NBLA_REQUIRE(broadcast_into(masked, in[mask].shape()) && masked == scores && in[mask].ndim() > 0 &&
                     in[mask].dim(-1) == scores.dim(-1),
                 "mask must have whole rows and broadcast to {}, got {}", scores, in[mask].shape());
  }
  return queries.with_dim(-1, in[v].dim(-1));
}

template <class T>
kernels::Heads<T> shared_heads(const Call& call, AttentionInput input) {
  kernels::Heads<T> array = heads<T>(call.in[input], input == keys);
  array.shared_by = head_count(call.in[q].shape) / head_count(call.in[input].shape);
  return array;
}

kernels::Attention describe_attention(const Call& call, double scale, bool causal) {
  const Shape scores = scores_shape(call.in[q].shape, call.in[keys].shape);
  const Shape full = Shape(4 - scores.ndim(), 1) + scores;
  kernels::Heads<const float> added{};
  if (call.has(mask)) added = heads<const float>(call.in[mask].with(call.in[mask].broadcast_to(scores)));
  return {full[0],
          full[1],
          full[2],
          full[3],
          call.in[q].shape.dim(-1),
          call.in[v].shape.dim(-1),
          static_cast<float>(scale),
          heads<const float>(call.in[q]),
          shared_heads<const float>(call, keys),
          shared_heads<const float>(call, v),
          added,
          causal};
}

double product_flops(const Call& call, int with_keys, int with_values) {
  const double scores = static_cast<double>(scores_shape(call.in[q].shape, call.in[keys].shape).count());
  return 2 * scores *
         static_cast<double>(with_keys * call.in[q].shape.dim(-1) + with_values * call.in[v].shape.dim(-1));
}

}  // namespace

struct Attention : Kernel<schema::Attention> {
  Types infer(const Values& in) const override {
    const Shape y = check_operands(in);
    return {{y}, {y.with_dim(-1, 1)}};
  }
  void arrange(Arrangement& a) const override {
    a.produce(0, arrange_input(a, q));
    arrange_input(a, keys);
    arrange_input(a, v);
    arrange_mask(a);
  }
  void run(const Call& call) const override {
    kernels::Attention attention = describe_attention(call, scale, causal);
    attention.zeroes_nan = zeroes_nan;
    const kernels::Heads<float> y = heads<float>(call.out[0]);
    if (call.in[keys].dtype != DType::float16)
      return kernels::attention_forward(attention, y, call.out[1].data());
    kernels::attend_over_float16(attention, shared_heads<const uint16_t>(call, keys),
                                 shared_heads<const uint16_t>(call, v), y, call.out[1].data());
  }
  double flops(const Call& call) const override { return product_flops(call, 1, 1); }
};
NBLA_DEFINE_OP(Attention)

struct AttentionGradient : Kernel<schema::AttentionGradient> {
  Types infer(const Values& in) const override {
    const Shape y = check_operands(in);
    check_shape("dy", in[dy], y);
    check_shape("log_sums", in[log_sums], y.with_dim(-1, 1));
    check_shape("y", in[forward_result], y);
    const auto for_each_head = [&](AttentionInput input) {
      const Shape& shape = in[input].shape();
      return TensorType{y.slice(0, y.ndim() - 2) + IntList{shape.dim(-2), shape.dim(-1)}};
    };
    return {in[q].type(), for_each_head(keys), for_each_head(v)};
  }
  void arrange(Arrangement& a) const override {
    for (const AttentionInput input : {q, keys, v}) a.produce(input, arrange_input(a, input));
    arrange_input(a, dy);
    arrange_mask(a);
  }
  void run(const Call& call) const override {
    const auto saved = [&](AttentionInput input) { return shared_heads<const uint16_t>(call, input); };
    kernels::attention_backward(
        describe_attention(call, scale, causal), {saved(q), saved(keys), saved(v)},
        heads<const float>(call.in[dy]), call.in[log_sums].data(),
        {heads<float>(call.out[q]), heads<float>(call.out[keys], true), heads<float>(call.out[v])});
  }
  double flops(const Call& call) const override { return product_flops(call, 3, 2); }
};
NBLA_DEFINE_OP(AttentionGradient)

}  // namespace nbla::ops
