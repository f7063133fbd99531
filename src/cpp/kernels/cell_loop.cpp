#include "kernels/cell_loop.hpp"

#include "core/thread_pool.hpp"
#include "kernels/cell_steps.hpp"
#include "kernels/gemm.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The workspace holds the packed weight, the state's share of the gates and the product's own.
class StepProduct {
 public:
  StepProduct(const CellLoop& layer, bool backward) : product_(step_product(layer, backward)) {
    share_offset_ = round_up(gemm_packed_floats(product_), 16);
    rest_offset_ = share_offset_ + (backward ? 0 : round_up(product_.m * product_.n, 16));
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
    const Body step = body;  // a copy, which no store can alias
    for (int64_t sample = begin; sample < end; ++sample) {
      for (int64_t first = 0; first < hidden; first += lanes)
        step(Units{hidden, sample, first, hidden - first < lanes ? hidden - first : lanes});
    }
  });
}

}  // namespace

int64_t cell_loop_workspace(const CellLoop& layer, bool backward) {
  return StepProduct(layer, backward).workspace_bytes();
}

void cell_loop_forward(const CellLoop& layer, const CellLoopForward& arrays, void* workspace) {
  StepProduct product(layer, false);
  product.pack(layer.weight, workspace);
  for (CellStep step{layer, 0}; step.count < layer.steps; ++step.count) {
    product.multiply(step.previous_h(arrays.y), product.share(), nullptr);
    for_each_unit(layer, ForwardCellStep(step, arrays, product.share()));
  }
}

void cell_loop_backward(const CellLoop& layer, const CellLoopBackward& arrays, void* workspace) {
  StepProduct product(layer, true);
  product.pack(layer.weight, workspace);
  for (CellStep step{layer, layer.steps - 1}; step.count >= 0; --step.count) {
    for_each_unit(layer, BackwardCellStep(step, arrays));
    product.multiply(step.of(arrays.d_state_gates, gate_count(layer.cell)), arrays.dh,
                     layer.cell == Cell::gru ? arrays.dh : nullptr);
  }
}

}  // namespace nbla::kernels::NBLA_ISA
