#include "utils/files/text.hpp"

#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>

#include <algorithm>
#include <cstdint>

#include "core/error.hpp"

namespace nbla::utils {

Decoded decode(std::string_view bytes) {
  if (bytes.empty()) return {"", "UTF-8"};
  NBLA_REQUIRE(bytes.size() <= INT32_MAX, "a text file holds at most 2 GiB");
  // ICU is certain of UTF-8 from the fourth character beyond ASCII on. Four copies of the text make one
  // enough.
  std::string sample;
  for (int copy = 0; copy < 4 && sample.size() + bytes.size() <= INT32_MAX; ++copy) sample += bytes;
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUCharsetDetectorPointer detector(ucsdet_open(&status));
  ucsdet_setText(detector.getAlias(), sample.data(), sample.size(), &status);
  int32_t count = 0;
  const UCharsetMatch** const matches = ucsdet_detectAll(detector.getAlias(), &count, &status);
  // The likeliest but for the EBCDIC of mainframes, which a few ASCII letters can pass for.
  const auto is_ebcdic = [&](const UCharsetMatch* match) {
    return std::string_view(ucsdet_getName(match, &status)).starts_with("IBM42");
  };
  const UCharsetMatch** const best = std::find_if_not(matches, matches + count, is_ebcdic);
  NBLA_REQUIRE(best != matches + count, "its encoding cannot be told; save it as UTF-8");
  const std::string encoding = ucsdet_getName(*best, &status);

  const icu::LocalUConverterPointer converter(ucnv_open(encoding.c_str(), &status));
  ucnv_setToUCallBack(converter.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  std::string text = std::move(sample);  // A byte becomes at most three, so this is room enough.
  text.resize(ucnv_toAlgorithmic(UCNV_UTF8, converter.getAlias(), text.data(), text.size(), bytes.data(),
                                 bytes.size(), &status));
  NBLA_REQUIRE(U_SUCCESS(status), "it is not valid {}; if the file is not cut short, save it as UTF-8",
               encoding);
  constexpr std::string_view byte_order_mark = "\ufeff";  // ICU converts it like any other character.
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  text.shrink_to_fit();
  return {std::move(text), encoding};
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return result;
}

std::string_view stripped(std::string_view text) {
  constexpr std::string_view spaces[] = {" ",  "\t",     "\r",     "\n",     "\v",
                                         "\f", "\u00a0", "\u2009", "\u202f", "\u3000"};
  for (size_t before = text.npos; text.size() != before;) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; });
}

std::string suffix_of(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  const size_t dot = name.rfind('.');
  return dot == name.npos || dot == 0 ? "" : lowered(name.substr(dot));
}

}  // namespace nbla::utils
