#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace nbla::utils {

// All of a regular file.
std::string read_file(const std::string& path);

uint32_t crc32(std::string_view bytes);

}  // namespace nbla::utils
