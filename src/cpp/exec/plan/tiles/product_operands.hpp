// What matrix products and convolutions share when they run by rows.
#pragma once

#include "exec/plan/passes/products.hpp"
#include "exec/plan/tiles/row_kernel.hpp"

namespace nbla::exec::plan {

// A call of a product in float32, with or without an epilogue.
struct ProductOperands {
  static constexpr int weights = ProductOp::weights_input, bias = ProductOp::bias_input,
                       addend = FinishedProduct::addend_input;

  static std::optional<ProductOperands> of(const KernelCall& call);

  // The result and the addend have `rows` dense rows.
  SmallVector<RowOperand, 8> describe(const Call& call, const RowOperand& data, int64_t rows) const;
  kernels::Epilogue epilogue_for(const OperandMemory& memory) const;

  OpPtr owner;  // of the activation's formula
  OpPtr product;
  Shape weights_shape;  // before any packing
  bool is_packed = false;
  bool has_epilogue = false;
  kernels::Epilogue epilogue = {};  // without its arrays
  int result = 0;                   // the number of that operand
};

// A convolution or one of its gradients. Null for any other call.
struct ConvCall {
  kernels::Conv conv;
  kernels::ConvChoice choice;
};
std::optional<ConvCall> as_convolution(const KernelCall& call);

// A weight gradient, whose tiles add to one dense array for each task.
class WeightGradientRows : public RowKernel {
 public:
  void add_up(const OperandMemory& memory, char* sums, int64_t tasks) const final;

 protected:
  float* sums_of_task(const TileWork& work) const {
    return reinterpret_cast<float*>(work.sums + work.task * sum_bytes);
  }
};

}  // namespace nbla::exec::plan
