// Text as editors save it, and the small things that are done to text.
#pragma once

#include <string>
#include <string_view>

#include "utils/common.hpp"

namespace nbla::utils {

struct Decoded {
  std::string text;  // as UTF-8
  std::string encoding;
};

// A file's text, in the encoding that ICU takes it to be in.
Decoded decode(std::string_view bytes);

std::string lowered(std::string_view text);
// Without the spaces around it.
std::string_view stripped(std::string_view text);
bool is_ascii(std::string_view text);
// From the last dot of a file's name on, in lower case.
std::string suffix_of(std::string_view path);

}  // namespace nbla::utils
