// A device's kernels read and write 16 bits as they are stored: float16 under type_config="half", and
// bfloat16 under that precision.
#pragma once

#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// These mark the products that may be rounded to bfloat16. One that has no part in a gradient, or no weights,
// may be meant to be exact, as one of indices is.
void permit_bfloat16_in_training(Program& program, const Schedule& forward, const Schedule& backward);
void permit_bfloat16_in_inference(Program& program);

// The dtype of 16 bits that a product may have, or float32.
DType permitted_dtype(const Step& product);

// Of a product or an attention in 16 bits: whether that array has them. Masks and statistics stay float32.
bool is_narrow_input(const Op& op, int input);
bool is_narrow_output(const Op& op, int output);

// Whether the program's device can run the step's op on inputs of these shapes, with `dtype` for the narrow
// ones.
bool has_device_kernel(const Program& program, const Step& model, const OpPtr& op, Values inputs,
                       DType dtype);

// Products, attention, poolings and row kernels read 16 bits. They write them too, where their result was
// going to be rounded anyway or may be. Casts that are left over die.
void feed_kernels_16_bits(Program& program);

}  // namespace nbla::exec::plan
