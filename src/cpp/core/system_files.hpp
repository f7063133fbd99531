// Reading the small text files under /proc and /sys.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nbla::core {

// Empty if it cannot be read.
std::string system_file_text(const std::string& path);

std::vector<std::string> split_fields(std::string_view text, char separator);

}  // namespace nbla::core
