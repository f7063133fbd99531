// NumPy's .npy files, versions 1 to 3: booleans, integers and floats, in either byte order and axis order.
#pragma once

#include <string_view>

#include "core/tensor.hpp"

namespace nbla::io {

// An array in Fortran order keeps its strides. Extended floats become float64. The file may be a pipe.
core::Tensor load_npy(const std::string& path);
// The array at the start of `bytes`, which is advanced past it.
core::Tensor read_npy(std::string_view& bytes);

// The array must be contiguous.
void save_npy(const std::string& path, const core::View& array);

// The elements of a contiguous array.
inline std::string_view bytes_of(const core::View& array) {
  return {array.bytes(), static_cast<size_t>(array.shape.count() * size_of(array.dtype))};
}

}  // namespace nbla::io
