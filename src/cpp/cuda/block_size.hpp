#pragma once

namespace nbla::cuda::hardware {

// The most threads that a block of any kernel has.
constexpr int block_size = 256;

}  // namespace nbla::cuda::hardware
