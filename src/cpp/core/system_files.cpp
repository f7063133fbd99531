#include "core/system_files.hpp"

#include <cstdio>

namespace nbla::core {

#if defined(_WIN32)
// There, /proc and /sys would be anybody's folders on the current drive.
std::string system_file_text(const std::string&) { return ""; }
#else
std::string system_file_text(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    char block[4096];
    while (const size_t count = std::fread(block, 1, sizeof block, file)) text.append(block, count);
    std::fclose(file);
  }
  return text;
}
#endif

std::vector<std::string> split_fields(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char letter : text)
    letter == separator ? void(parts.emplace_back()) : parts.back().push_back(letter);
  return parts;
}

}  // namespace nbla::core
