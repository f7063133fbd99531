// Text as editors save it, and the small things that are done to text.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.hpp"

namespace nbla::utils {

// Offers `accept` the text as UTF-8; or, if it is not Unicode, its text in each code page that it could be
// in, the likeliest first, until one is accepted.
void for_decodings(std::string_view bytes, core::FunctionRef<bool(std::string text)> accept);
// The first of them.
std::string decoded(std::string_view bytes);

std::string replaced(std::string_view text, std::string_view from, std::string_view to);
std::string lowered(std::string_view text);
// Without the spaces around it.
std::string_view stripped(std::string_view text);
bool is_ascii(std::string_view text);
// From the last dot of a file's name on, in lower case.
std::string suffix_of(std::string_view path);

}  // namespace nbla::utils
