// Recurrent layers. All that does not depend on the previous step is one matrix product over the whole
// sequence: the inputs' share of the gates, and the gradients of the inputs and the weights.
#include "ops/recurrent.hpp"

#include "formulas/cells.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/tape.hpp"
#include "schema/matmul.hpp"
#include "schema/random.hpp"
#include "schema/shape.hpp"

namespace nbla::ops {
namespace {

using kernels::Cell;
using kernels::gate_count;

Values split(const Value& x, int axis = 0) { return emit_all(schema::Split{.axis = axis}, {x}); }
Value stack(const Values& parts) { return emit_all(schema::Stack{.axis = 0}, parts)[0]; }

Value dense(const Value& a, const Value& b, const Value& bias = {}) {
  return emit(schema::MatMul{}, a, b, bias);
}
Value transposed_matrix(const Value& matrix) { return transpose(matrix, {1, 0}); }

// One row for each step and sample.
Value rows(const Value& sequence) {
  return reshape(sequence, {sequence.shape().count(0, 2), sequence.dim(2)});
}

template <class Args>
kernels::CellLoop describe_cell_loop(const Args& args, const Shape& y, const View& weight, const View& h,
                                     const View& c) {
  // A call that is only asked for its workspace has no memory yet.
  const auto start = [](const View& view) { return view.base ? view.data() : nullptr; };
  return {static_cast<Cell>(args.cell),
          args.reverse,
          y[0],
          y[1],
          y[2],
          start(weight),
          weight.strides[0],
          weight.strides[1],
          start(h),
          start(c)};
}

// The shapes of a layer's arrays, which follow from a sequence (steps, batch, ...) and the first states.
struct LayerShapes {
  LayerShapes(int64_t cell_number, const Value& sequence, const Value& h, const Value& c) : state(h.shape()) {
    check_enumerator("cell", cell_number, Cell::lstm);
    const Cell cell = static_cast<Cell>(cell_number);
    NBLA_REQUIRE(sequence.ndim() == 3 && sequence.dim(0) > 0 && h.ndim() == 2 && h.dim(0) == sequence.dim(1),
                 "a sequence of shape {} does not fit a state of shape {}", sequence.shape(), state);
    NBLA_REQUIRE(static_cast<bool>(c) == (cell == Cell::lstm), "c must be given for an LSTM, and only then");
    check_shape("c", c, state);
    const int64_t hidden = state[1];
    memory = c ? state : Shape{0};
    y = sequence.shape().with_dim(2, hidden);
    gates = y.with_dim(2, gate_count(cell) * hidden);
    saved = y.with_dim(2, kernels::saved_count(cell) * hidden);
    weight = {gates[2], hidden};
  }

  Shape state, memory, y, gates, saved, weight;
};

// The inputs of a public op. Those that it lacks are null.
struct Network {
  Value x, h, c, first_weight, weight, bias, key;
};

template <class Args>
void check_network(const Args& args, Cell cell, const Network& in) {
  const int64_t layers = args.num_layers, directions = 1 + args.bidirectional;
  NBLA_REQUIRE(layers >= 1, "num_layers must be positive, got {}", layers);
  NBLA_REQUIRE(args.dropout >= 0 && args.dropout < 1, "dropout must be at least 0 and less than 1, got {}",
               args.dropout);
  NBLA_REQUIRE(in.x.ndim() == 3 && in.x.dim(0) > 0,
               "x must have shape (steps, batch, features) with at least one step, got {}", in.x.shape());
  NBLA_REQUIRE(in.h.ndim() == 4 && in.h.shape().slice(0, 3) == Shape({layers, directions, in.x.dim(1)}),
               "h must have shape (layers, directions, batch, hidden) = ({}, {}, {}, hidden), got {}", layers,
               directions, in.x.dim(1), in.h.shape());
  NBLA_REQUIRE(in.weight || layers == 1, "weight must be given for num_layers {}", layers);
  NBLA_REQUIRE(!in.weight || layers > 1,
               "weight is for the layers after the first, but num_layers is 1. Pass a bias as bias=...");

  const auto check = [&](const char* name, const Value& given, const Shape& shape) {
    NBLA_REQUIRE(!given || given.shape() == shape, "{} must have shape {} for x {} and h {}, got {}", name,
                 shape, in.x.shape(), in.h.shape(), given.shape());
  };
  const int64_t hidden = in.h.dim(3), gates = gate_count(cell);
  const IntList units = gates > 1 ? IntList{gates, hidden} : IntList{hidden};
  check("c", in.c, in.h.shape());
  check("weight_l0", in.first_weight, Shape{directions} + units + IntList{in.x.dim(2) + hidden});
  check("weight", in.weight, Shape{layers - 1, directions} + units + IntList{(directions + 1) * hidden});
  check("bias", in.bias, Shape{layers, directions} + (gates > 1 ? IntList{4, hidden} : units));
}

// The matrices, or vectors, of all layers and directions in turn.
Values parts(const Value& x, int leading_axes, const Shape& part) {
  return split(reshape(x, Shape{x.shape().count(0, leading_axes)} + part));
}

// The output and the last states, and then as hidden outputs all that the layers' gradients read.
template <class Args>
Values expand_network(const Args& args, Cell cell, const Network& in) {
  check_network(args, cell, in);
  const int64_t directions = in.h.dim(1), hidden = in.h.dim(3), width = gate_count(cell) * hidden;
  const Shape state{in.h.dim(2), hidden};
  const Values hs = parts(in.h, 2, state), cs = in.c ? parts(in.c, 2, state) : Values(hs.size());
  const Values biases =
      in.bias ? parts(in.bias, 2, {in.bias.shape().count(2, in.bias.ndim())}) : Values(hs.size());
  Values weights = parts(in.first_weight, 1, {width, in.first_weight.dim(-1)});
  if (in.weight) weights.append(parts(in.weight, 2, {width, in.weight.dim(-1)}));

  Values masks;
  if (args.training && args.dropout > 0 && args.num_layers > 1) {
    const Value ones = constant({args.num_layers - 1, in.x.dim(0), in.x.dim(1), directions * hidden}, 1);
    masks = split(emit(schema::Dropout{.p = args.dropout}, ones, in.key));
  }

  Value x = in.x;
  Values last_hs, last_cs, kept;
  for (int layer = 0; layer < args.num_layers; ++layer) {
    if (layer > 0 && !masks.empty()) x = x * masks[layer - 1];
    Values ys;
    for (int direction = 0; direction < directions; ++direction) {
      const int i = layer * directions + direction;
      const Value bias = in.bias ? slice(biases[i], 0, 0, width) : Value();
      const Value state_bias = in.bias && cell == Cell::gru ? slice(biases[i], 0, width, hidden) : Value();
      const Values results =
          emit_all(schema::RecurrentLayer{.cell = static_cast<int64_t>(cell), .reverse = direction == 1},
                   {x, hs[i], cs[i], weights[i], bias, state_bias});
      ys.push_back(results[0]);
      last_hs.push_back(results[1]);
      last_cs.push_back(results[2]);
      kept.append(results);
    }
    x = concatenate(ys, 2);
  }

  Values outputs{x, reshape(stack(last_hs), in.h.shape())};
  if (in.c) outputs.push_back(reshape(stack(last_cs), in.c.shape()));
  for (const Value& value : kept) {
    if (value.node() != x.node()) outputs.push_back(value);
  }
  return outputs;
}

}  // namespace

kernels::CellLoop describe_layer(const schema::CellLoop& args, const Call& call) {
  return describe_cell_loop(args, call.out[0].shape, call.in[3], call.in[1], call.in[2]);
}

kernels::CellLoop describe_layer(const schema::CellLoopGradient& args, const Call& call) {
  return describe_cell_loop(args, call.in[0].shape, call.in[3], call.in[4], call.in[5]);
}

struct CellLoop : Kernel<schema::CellLoop> {
  Types infer(const Values& in) const override {
    const LayerShapes shapes(cell, in[0], in[1], in[2]);
    check_shape("gates", in[0], shapes.gates);
    check_shape("weight", in[3], shapes.weight);
    check_shape("state_bias", in[4], {shapes.state[1]});
    return {{shapes.y}, {shapes.state}, {shapes.memory}, {shapes.saved}};
  }
  void arrange(Arrangement& a) const override { a.accept_any(3); }
  int64_t workspace(const Call& call) const override {
    return kernels::cell_loop_workspace(describe_layer(*this, call), false);
  }
  void run(const Call& call) const override { run_cell_loop(*this, call, kernels::cell_loop_forward); }
  double flops(const Call& call) const override {
    return 2.0 * call.in[0].shape.count() * call.in[1].shape[1];
  }
};
NBLA_DEFINE_OP(CellLoop)

struct CellLoopGradient : Kernel<schema::CellLoopGradient> {
  bool is_gru() const { return static_cast<Cell>(cell) == Cell::gru; }

  Types infer(const Values& in) const override {
    const LayerShapes shapes(cell, in[0], in[4], in[5]);
    for (const int i : {0, 6}) check_shape(info().input(i).name, in[i], shapes.y);
    check_shape("dh_n", in[1], shapes.state);
    check_shape("dc_n", in[2], shapes.memory);
    check_shape("weight", in[3], shapes.weight);
    check_shape("saved", in[7], shapes.saved);
    return {{shapes.gates}, {is_gru() ? shapes.gates : Shape{0}}, {shapes.state}, {shapes.memory}};
  }
  void arrange(Arrangement& a) const override {
    for (const int input : {1, 2, 3}) a.accept_any(input);
  }
  int64_t workspace(const Call& call) const override {
    return kernels::cell_loop_workspace(describe_layer(*this, call), true);
  }
  void run(const Call& call) const override { run_cell_loop(*this, call, kernels::cell_loop_backward); }
  double flops(const Call& call) const override {
    return 2.0 * call.in[0].shape.count() * call.in[3].shape[0];
  }
};
NBLA_DEFINE_OP(CellLoopGradient)

struct RecurrentLayer : Composite<schema::RecurrentLayer> {
  enum Input { x, h, c, weight, bias, state_bias };

  static Value input_weight(const Values& in) { return slice(in[weight], 1, 0, in[x].dim(2)); }
  static Value state_weight(const Values& in) { return slice(in[weight], 1, in[x].dim(2), in[h].dim(1)); }
  static Value input_share(const Values& in) {
    const Value share = dense(rows(in[x]), transposed_matrix(input_weight(in)), in[bias]);
    return reshape(share, in[x].shape().with_dim(2, share.dim(1)));
  }

  Values expand(const Values& in) const override {
    const Shape of_state = LayerShapes(cell, in[x], in[h], in[c]).weight;
    check_shape("weight", in[weight], {of_state[0], in[x].dim(2) + of_state[1]});
    return emit_all(schema::CellLoop{cell, reverse},
                    {input_share(in), in[h], in[c], state_weight(in), in[state_bias]});
  }

  // The same layer as a few ops for each step, which can be differentiated to any order.
  Values unrolled(const Values& in) const {
    const Cell kind = static_cast<Cell>(cell);
    const Value recurrent = transposed_matrix(state_weight(in));
    const auto gates_of = [&](const Value& share) {
      return split(reshape(share, {in[h].dim(0), gate_count(kind), in[h].dim(1)}), 1);
    };
    Values steps = split(input_share(in));
    Value state = in[h], memory = in[c];
    for (int count = 0; count < steps.size(); ++count) {
      Value& step = steps[reverse ? steps.size() - 1 - count : count];
      const Value share = dense(state, recurrent);
      if (kind == Cell::lstm) {
        const Values gates = gates_of(step + share);
        const auto next = formulas::lstm_step(gates[0], gates[1], gates[2], gates[3], memory);
        state = next.h;
        memory = next.c;
      } else if (kind == Cell::gru) {
        const Values a = gates_of(step), b = gates_of(share);
        const Value of_state = in[state_bias] ? b[2] + in[state_bias] : b[2];
        state = formulas::gru_step(a[0] + b[0], a[1] + b[1], a[2], of_state, state).h;
      } else {
        state = formulas::elman_step(step + share, kind == Cell::relu);
      }
      step = state;
    }
    return memory ? Values{stack(steps), state, memory} : Values{stack(steps), state};
  }

  // The state that each step started from.
  Value previous_states(const Value& first, const Value& y) const {
    const Value start = reshape(first, y.shape().with_dim(0, 1)), rest = slice(y, 0, reverse, y.dim(0) - 1);
    return concatenate(reverse ? Values{rest, start} : Values{start, rest}, 0);
  }

  Reads grad_reads(const GradQuery&) const override {
    return Reads::all_inputs() | Reads::output(0) | Reads::output(1) | Reads::output(2) | Reads::output(3);
  }
  void grad(Grad& g) const override {
    if (Builder::current().differentiable())
      return differentiate_through([&](const Values& in) { return unrolled(in); }, g);

    const Values& in = g.inputs;
    const Values d =
        emit_all(schema::CellLoopGradient{cell, reverse},
                 {g.dy(0), g.dy(1), g.dy(2), state_weight(in), in[h], in[c], g.output(0), g.output(3)});
    const Value d_gates = rows(d[0]);
    const Value d_state_gates = static_cast<Cell>(cell) == Cell::gru ? rows(d[1]) : d_gates;
    g.add(h, d[2]);
    g.add(c, d[3]);
    if (g.wants(bias)) g.add(bias, d_gates);
    if (g.wants(state_bias)) g.add(state_bias, slice(d_state_gates, 1, 2 * in[h].dim(1), in[h].dim(1)));
    if (g.wants(weight)) {
      const Value states = rows(previous_states(in[h], g.output(0)));
      const Values blocks{dense(transposed_matrix(d_gates), rows(in[x])),
                          dense(transposed_matrix(d_state_gates), states)};
      g.add(weight, concatenate(blocks, 1));
    }
    if (g.wants(x)) g.add(x, reshape(dense(d_gates, input_weight(in)), in[x].shape()));
  }
};
NBLA_DEFINE_OP(RecurrentLayer)

struct RNN : Composite<schema::RNN> {
  Values expand(const Values& in) const override {
    const Cell cell = nonlinearity == "relu" ? Cell::relu : Cell::tanh;
    return expand_network(*this, cell, {in[0], in[1], {}, in[2], in[3], in[4], in[5]});
  }
};
NBLA_DEFINE_OP(RNN)

struct LSTM : Composite<schema::LSTM> {
  Values expand(const Values& in) const override {
    return expand_network(*this, Cell::lstm, {in[0], in[1], in[2], in[3], in[4], in[5], in[6]});
  }
};
NBLA_DEFINE_OP(LSTM)

struct GRU : Composite<schema::GRU> {
  Values expand(const Values& in) const override {
    return expand_network(*this, Cell::gru, {in[0], in[1], {}, in[2], in[3], in[4], in[5]});
  }
};
NBLA_DEFINE_OP(GRU)

}  // namespace nbla::ops
