#include "utils/files/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <optional>

#include "core/error.hpp"

namespace nbla::utils {
namespace {

using namespace std::string_view_literals;

constexpr std::pair<std::string_view, const char*> byte_order_marks[] = {{"\xef\xbb\xbf", "UTF-8"},
                                                                         {"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                                         {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                                         {"\xff\xfe", "UTF-16LE"},
                                                                         {"\xfe\xff", "UTF-16BE"}};
constexpr const char* code_pages[] = {"CP1252", "CP932",  "GBK",    "CP949",  "CP950",
                                      "CP1250", "CP1251", "CP1253", "CP1254", "CP850"};

std::optional<std::string> as_utf8(std::string_view bytes, const char* encoding) {
  std::string text(3 * bytes.size(), '\0');
  const iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter == reinterpret_cast<iconv_t>(-1)) return std::nullopt;
  char *source = const_cast<char*>(bytes.data()), *target = text.data();
  size_t unread = bytes.size(), room = text.size();
  iconv(converter, &source, &unread, &target, &room);
  iconv_close(converter);
  if (unread) return std::nullopt;
  text.resize(text.size() - room);
  return text;
}

// Takes any byte-order mark off. Null if nothing tells the encoding.
const char* evident_encoding(std::string_view& bytes) {
  for (const auto& [mark, encoding] : byte_order_marks) {
    if (!bytes.starts_with(mark)) continue;
    bytes.remove_prefix(mark.size());
    return encoding;
  }
  const size_t zero = bytes.substr(0, 2).find('\0');
  return zero == 0 ? "UTF-16BE" : zero == 1 ? "UTF-16LE" : nullptr;
}

}  // namespace

void for_decodings(std::string_view bytes, core::FunctionRef<bool(std::string)> accept) {
  const char* const encoding = evident_encoding(bytes);
  auto text =
      !encoding && is_ascii(bytes) ? std::string(bytes) : as_utf8(bytes, encoding ? encoding : "UTF-8");
  if (text) {
    accept(std::move(*text));
    return;
  }
  NBLA_REQUIRE(!encoding, "it is not valid {}; is the file cut short?", encoding);
  bool offered = false;
  for (const char* code_page : code_pages) {
    text = as_utf8(bytes, code_page);
    offered |= text.has_value();
    if (text && accept(std::move(*text))) return;
  }
  NBLA_REQUIRE(offered, "it is not in an encoding that this system knows; save it as UTF-8");
}

std::string decoded(std::string_view bytes) {
  std::string first;
  for_decodings(bytes, [&](std::string text) {
    first = std::move(text);
    return true;
  });
  return first;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at; (at = text.find(from)) != text.npos; text.remove_prefix(at + from.size()))
    result.append(text.substr(0, at)).append(to);
  return result.append(text);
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
