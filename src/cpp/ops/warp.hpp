// From a call of SamplePoints to what its kernels take.
#pragma once

#include "ops/base/op.hpp"
#include "ops/sampling.hpp"
#include "schema/warp.hpp"

namespace nbla::ops {

// Without `values` it gathers, without `image` it scatters, and with both it takes inner products.
namespace sample_inputs {
enum Input { positions, image, values };
}

kernels::Points describe_points(const schema::SamplePoints& args, const Call& call);

}  // namespace nbla::ops
