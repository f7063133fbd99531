// Collectives between GPUs, by NCCL.
#pragma once

#include "cuda/gpu.hpp"

namespace nbla::cuda {

std::string new_nccl_ticket();
// Waits for all members.
DeviceGroup& join_nccl_group(Gpu& gpu, const std::string& ticket, int position, int size);

// The version and the file.
std::string describe_nccl();

}  // namespace nbla::cuda
