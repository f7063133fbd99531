// PNG and JPEG, where their libraries were found.
#pragma once

#include <string_view>

#include "core/tensor.hpp"

namespace nbla::utils {

// The upright pixels, as (channels, height, width): uint8, or uint16 for 16-bit grey.
core::Tensor read_image(std::string_view bytes);

}  // namespace nbla::utils
