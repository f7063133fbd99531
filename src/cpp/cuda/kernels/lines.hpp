#pragma once

#include "cuda/gpu.hpp"

namespace nbla::cuda {

// The ops::SortKey of each element of contiguous rows, with each row in order.
Tensor sorted_keys(Gpu& gpu, const View& rows, bool descending);

}  // namespace nbla::cuda
