#include "kernels/cell_loop.hpp"

#include "core/thread_pool.hpp"
#include "formulas/cells.hpp"
#include "kernels/gemm.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The product of each step: the state times the transposed weight, or backward the gates' gradient times the
// weight. The workspace holds the packed weight, the state's share of the gates and the product's own.
class StepProduct {
 public:
  StepProduct(const CellLoop& layer, bool backward) {
    const int64_t hidden = layer.hidden, width = gate_count(layer.cell) * hidden;
    const int64_t row = layer.weight_row, column = layer.weight_column;
    product_ = backward ? Gemm{layer.batch, hidden, width, {width, 1}, {row, column}, hidden}
                        : Gemm{layer.batch, width, hidden, {hidden, 1}, {column, row}, width};
    share_offset_ = round_up(gemm_packed_floats(product_), 16);
    rest_offset_ = share_offset_ + (backward ? 0 : round_up(layer.batch * width, 16));
  }

  int64_t workspace_bytes() const { return 4 * rest_offset_ + gemm_workspace(product_); }

  void pack(const float* weight, void* workspace) {
    memory_ = static_cast<float*>(workspace);
    gemm_pack(product_, weight, memory_);
  }
  float* share() const { return memory_ + share_offset_; }
  void multiply(const float* a, float* c, const float* addend) const {
    gemm_packed(product_, a, memory_, c, {.addend = addend}, memory_ + rest_offset_);
  }

 private:
  Gemm product_;
  int64_t share_offset_, rest_offset_;
  float* memory_ = nullptr;
};

// A few adjacent hidden units of one sample, in arrays whose rows are `count` vectors of hidden values.
struct Units {
  int64_t hidden, sample, first, used;

  NBLA_INLINE int64_t offset(int count, int which) const { return (sample * count + which) * hidden + first; }
  NBLA_INLINE Vec load(const float* rows, int count = 1, int which = 0) const {
    return Vec::load(rows + offset(count, which), used);
  }
  template <class... Vecs>
  NBLA_INLINE void store(float* rows, Vecs... vectors) const {
    int which = 0;
    (vectors.store(rows + offset(sizeof...(vectors), which++), used), ...);
  }
};

template <class Body>
void for_each_unit(const CellLoop& layer, const Body& body) {
  const int64_t hidden = layer.hidden;
  parallel_for(layer.batch, 8 * gate_count(layer.cell) * hidden, [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) {
      for (int64_t first = 0; first < hidden; first += lanes)
        body(Units{hidden, sample, first, hidden - first < lanes ? hidden - first : lanes});
    }
  });
}

// Finds the arrays of step number `count`, in the order in which the forward pass takes them.
struct Step {
  const CellLoop& layer;
  int64_t count;

  template <class T>
  T* of(T* sequence, int vectors) const {
    return sequence +
           (layer.reverse ? layer.steps - 1 - count : count) * layer.batch * vectors * layer.hidden;
  }
  const float* previous_h(const float* y) const {
    return count ? Step{layer, count - 1}.of(y, 1) : layer.first_h;
  }
  NBLA_INLINE Vec previous_c(const float* saved, Units units) const {
    return count ? units.load(Step{layer, count - 1}.of(saved, 5), 5, 4) : units.load(layer.first_c);
  }
};

void forward_step(Step step, const CellLoopForward& arrays, const float* share) {
  const CellLoop& layer = step.layer;
  const int count = gate_count(layer.cell);
  const float *gates = step.of(arrays.gates, count), *h = step.previous_h(arrays.y);
  float *y = step.of(arrays.y, 1), *saved = step.of(arrays.saved, saved_count(layer.cell));
  const auto sum = [&](Units u, int gate) { return u.load(gates, count, gate) + u.load(share, count, gate); };

  if (layer.cell == Cell::lstm) {
    for_each_unit(layer, [&](Units u) {
      const Vec c = step.previous_c(arrays.saved, u);
      const auto next = formulas::lstm_step(sum(u, 0), sum(u, 1), sum(u, 2), sum(u, 3), c);
      u.store(saved, next.input, next.forget, next.candidate, next.output, next.c);
      u.store(y, next.h);
    });
  } else if (layer.cell == Cell::gru) {
    for_each_unit(layer, [&](Units u) {
      Vec of_state = u.load(share, 3, 2);
      if (arrays.state_bias) of_state += Vec::load(arrays.state_bias + u.first, u.used);
      const auto next = formulas::gru_step(sum(u, 0), sum(u, 1), u.load(gates, 3, 2), of_state, u.load(h));
      u.store(saved, next.reset, next.update, next.candidate, of_state);
      u.store(y, next.h);
    });
  } else {
    const bool relu = layer.cell == Cell::relu;
    for_each_unit(layer, [&](Units u) { u.store(y, formulas::elman_step(sum(u, 0), relu)); });
  }
}

// All of a step's gradient but what reaches the previous state through the weight.
void backward_step(Step step, const CellLoopBackward& arrays) {
  const CellLoop& layer = step.layer;
  const float *dy = step.of(arrays.dy, 1), *saved = step.of(arrays.saved, saved_count(layer.cell));
  float* d_gates = step.of(arrays.d_gates, gate_count(layer.cell));

  if (layer.cell == Cell::lstm) {
    for_each_unit(layer, [&](Units u) {
      const Vec i = u.load(saved, 5, 0), f = u.load(saved, 5, 1), g = u.load(saved, 5, 2);
      const Vec o = u.load(saved, 5, 3), squashed = tanh(u.load(saved, 5, 4));
      const Vec dh = u.load(dy) + u.load(arrays.dh);
      const Vec dc = fma(dh * o, 1 - squashed * squashed, u.load(arrays.dc));
      u.store(d_gates, dc * g * i * (1 - i), dc * step.previous_c(arrays.saved, u) * f * (1 - f),
              dc * i * (1 - g * g), dh * squashed * o * (1 - o));
      u.store(arrays.dc, dc * f);
    });
  } else if (layer.cell == Cell::gru) {
    const float* h = step.previous_h(arrays.y);
    float* d_state_gates = step.of(arrays.d_state_gates, 3);
    for_each_unit(layer, [&](Units u) {
      const Vec r = u.load(saved, 4, 0), z = u.load(saved, 4, 1), n = u.load(saved, 4, 2);
      const Vec dh = u.load(dy) + u.load(arrays.dh), dn = dh * (1 - z) * (1 - n * n);
      const Vec dr = dn * u.load(saved, 4, 3) * r * (1 - r), dz = dh * (u.load(h) - n) * z * (1 - z);
      u.store(d_gates, dr, dz, dn);
      u.store(d_state_gates, dr, dz, dn * r);
      u.store(arrays.dh, dh * z);
    });
  } else {
    const float* y = step.of(arrays.y, 1);
    for_each_unit(layer, [&](Units u) {
      const Vec dh = u.load(dy) + u.load(arrays.dh), h = u.load(y);
      u.store(d_gates, layer.cell == Cell::relu ? select(h <= 0, 0, dh) : dh * (1 - h * h));
    });
  }
}

}  // namespace

int64_t cell_loop_workspace(const CellLoop& layer, bool backward) {
  return StepProduct(layer, backward).workspace_bytes();
}

void cell_loop_forward(const CellLoop& layer, const CellLoopForward& arrays, void* workspace) {
  StepProduct product(layer, false);
  product.pack(layer.weight, workspace);
  for (Step step{layer, 0}; step.count < layer.steps; ++step.count) {
    product.multiply(step.previous_h(arrays.y), product.share(), nullptr);
    forward_step(step, arrays, product.share());
  }
}

void cell_loop_backward(const CellLoop& layer, const CellLoopBackward& arrays, void* workspace) {
  StepProduct product(layer, true);
  product.pack(layer.weight, workspace);
  for (Step step{layer, layer.steps - 1}; step.count >= 0; --step.count) {
    backward_step(step, arrays);
    product.multiply(step.of(arrays.d_state_gates, gate_count(layer.cell)), arrays.dh,
                     layer.cell == Cell::gru ? arrays.dh : nullptr);
  }
}

}  // namespace nbla::kernels::NBLA_ISA
