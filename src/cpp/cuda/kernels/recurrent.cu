// The time loop of a recurrent layer: a product by cuBLAS and one kernel for each step.
#include "ops/recurrent.hpp"

#include "cuda/kernel.hpp"
#include "cuda/launch.hpp"
#include "cuda/libraries/blas.hpp"
#include "cuda/real.hpp"
#include "kernels/cell_steps.hpp"

namespace nbla::cuda {
namespace {

using kernels::CellStep;

// One hidden unit of one sample, as kernels/cell_steps.hpp describes.
struct Unit {
  int64_t hidden, sample, number;

  NBLA_INLINE int64_t offset(int count, int which) const {
    return (sample * count + which) * hidden + number;
  }
  NBLA_INLINE Real load(const float* rows, int count = 1, int which = 0) const {
    return rows[offset(count, which)];
  }
  template <class... Reals>
  NBLA_INLINE void store(float* rows, Reals... values) const {
    int which = 0;
    ((rows[offset(sizeof...(values), which++)] = values.raw), ...);
  }
};

template <class Step>
struct EachUnit {
  Step step;
  Divisor hidden;

  NBLA_DEVICE void operator()(int64_t i) const {
    const Divisor::Result at = hidden.divide(i);
    step(Unit{hidden.value(), at.quotient, at.remainder});
  }
};

class TimeLoop {
 public:
  TimeLoop(Gpu& gpu, Precision precision) : gpu_(gpu), precision_(precision) {}

  void operator()(kernels::CellLoop layer, const kernels::CellLoopForward& arrays, void*) const {
    const Tensor weight = readable_weight(layer);
    const kernels::Gemm product = kernels::step_product(layer, false);
    const Tensor share = gpu_.temporary({product.m, product.n});
    for (CellStep step{layer, 0}; step.count < layer.steps; ++step.count) {
      gpu_.blas().multiply(product, step.previous_h(arrays.y), layer.weight, share.data(), false, precision_);
      for_each_unit(layer, kernels::ForwardCellStep(step, arrays, share.data()));
    }
  }

  void operator()(kernels::CellLoop layer, const kernels::CellLoopBackward& arrays, void*) const {
    const Tensor weight = readable_weight(layer);
    for (CellStep step{layer, layer.steps - 1}; step.count >= 0; --step.count) {
      for_each_unit(layer, kernels::BackwardCellStep(step, arrays));
      gpu_.blas().multiply(kernels::step_product(layer, true),
                           step.of(arrays.d_state_gates, gate_count(layer.cell)), layer.weight, arrays.dh,
                           layer.cell == kernels::Cell::gru, precision_);
    }
  }

 private:
  // Points the layer to a copy of its weight, if cuBLAS needs one.
  Tensor readable_weight(kernels::CellLoop& layer) const {
    if (Blas::can_read_b(kernels::step_product(layer, true))) return {};
    const Tensor dense = gpu_.temporary({gate_count(layer.cell) * layer.hidden, layer.hidden});
    const Layout layout{dense.shape, {layer.weight_row, layer.weight_column}};
    copy(View(layout, DType::float32, const_cast<float*>(layer.weight), &gpu_), dense);
    layer.weight = dense.data();
    layer.weight_row = layer.hidden;
    layer.weight_column = 1;
    return dense;
  }

  template <class Step>
  void for_each_unit(const kernels::CellLoop& layer, const Step& step) const {
    for_each(gpu_, layer.batch * layer.hidden, EachUnit<Step>{step, Divisor(layer.hidden)});
  }

  Gpu& gpu_;
  Precision precision_;
};

template <class Args>
void run_layer(Gpu& gpu, const Args& args, const Call& call, Precision precision) {
  run_cell_loop(args, call, TimeLoop(gpu, precision));
}

}  // namespace

NBLA_DEVICE_KERNEL(CellLoop, run_layer<schema::CellLoop>)
NBLA_DEVICE_KERNEL(CellLoopGradient, run_layer<schema::CellLoopGradient>)

}  // namespace nbla::cuda
