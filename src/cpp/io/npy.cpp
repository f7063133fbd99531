#include "io/npy.hpp"

#include <charconv>
#include <cstring>

#include "core/error.hpp"
#include "core/function_ref.hpp"
#include "core/integers.hpp"
#include "io/file.hpp"

namespace nbla::io {
namespace {

using namespace core;

constexpr std::string_view magic = "\x93NUMPY";
constexpr int64_t most_header_bytes = 1 << 16;

// Such as "f4" or "b1".
std::string code_of(DType dtype) { return to_text(dtype)[0] + to_text(size_of(dtype)); }

// A Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class Header {
 public:
  explicit Header(std::string_view text) : rest_(text) {
    expect("{");
    while (!accept("}")) {
      read_entry();
      if (!accept(",")) require(rest_.starts_with('}'));
    }
    require(type && fortran_order && shape);
    shape->validate();
  }

  std::optional<std::string_view> type;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;

 private:
  static void require(bool condition) { NBLA_REQUIRE(condition, "its .npy header is damaged"); }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  bool accept(std::string_view word) {
    skip_spaces();
    const bool found = rest_.starts_with(word);
    if (found) rest_.remove_prefix(word.size());
    return found;
  }
  void expect(std::string_view word) { require(accept(word)); }

  std::string_view read_text() {
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    require(text.size() < rest_.size() &&
            std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }));
    rest_.remove_prefix(text.size() + 1);
    return text;
  }

  Shape read_shape() {
    Shape sizes;
    expect("(");
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      require(error == std::errc());
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote this.
      if (!accept(",")) require(rest_.starts_with(')'));
    }
    return sizes;
  }

  void read_entry() {
    const std::string_view key = read_text();
    expect(":");
    if (key == "descr") {
      NBLA_REQUIRE(!accept("["), "it must hold booleans, integers or floats, but it holds records");
      type = read_text();
    } else if (key == "fortran_order") {
      fortran_order = accept("True");
      if (!*fortran_order) expect("False");
    } else {
      require(key == "shape");
      shape = read_shape();
    }
  }

  std::string_view rest_;
};

struct Element {
  DType dtype;
  int64_t bytes;  // more than the dtype's for an extended float
  bool big_endian;
};

Element element_of(std::string_view type) {
  const std::string_view code = type.substr(type.find_first_of("<>|=") == 0);
  const bool big_endian = type.starts_with('>');
  for (int i = 0; i < dtype_count; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (code == code_of(dtype)) return {dtype, size_of(dtype), big_endian};
  }
  NBLA_REQUIRE(code == "f" + to_text(sizeof(long double)),
               "it must hold booleans, integers or floats, but its type is '{}'", type);
  return {DType::float64, sizeof(long double), big_endian};
}

// In place. The result is never larger than what the file holds.
void make_native(const Element& element, char* bytes, int64_t count) {
  for (int64_t i = 0; i < count && element.big_endian; ++i)
    std::reverse(bytes + i * element.bytes, bytes + (i + 1) * element.bytes);
  for (int64_t i = 0; i < count && element.dtype == DType::boolean; ++i) bytes[i] = bytes[i] != 0;
  for (int64_t i = 0; i < count && element.bytes > size_of(element.dtype); ++i) {
    long double extended;
    std::memcpy(&extended, bytes + i * element.bytes, sizeof extended);
    const auto number = static_cast<double>(extended);
    std::memcpy(bytes + i * sizeof number, &number, sizeof number);
  }
}

// `read` gives as many bytes as it can, and no more than `limit` in all.
Tensor read_array(FunctionRef<int64_t(void*, int64_t)> read, int64_t limit) {
  const auto read_text = [&](int64_t size) {
    std::string text(size, 0);
    text.resize(read(text.data(), size));
    return text;
  };
  const std::string start = read_text(magic.size() + 2);
  NBLA_REQUIRE(!start.empty(), "it is empty");
  NBLA_REQUIRE(!start.starts_with("PK"), "it is an archive, such as .npz; write one array with numpy.save");
  NBLA_REQUIRE(start.starts_with(magic) && start.size() == magic.size() + 2, "it is not a .npy file");
  const int version = static_cast<uint8_t>(start[magic.size()]);
  NBLA_REQUIRE(version >= 1 && version <= 3, "its .npy version must be from 1 to 3, got {}", version);

  uint32_t header_bytes = 0;
  read(&header_bytes, version == 1 ? 2 : 4);
  NBLA_REQUIRE(header_bytes <= most_header_bytes, "its .npy header may take at most {} bytes, got {}",
               most_header_bytes, header_bytes);
  const std::string text = read_text(header_bytes);
  NBLA_REQUIRE(text.size() == header_bytes, "it ends within its .npy header");
  const Header header(text);
  const Element element = element_of(*header.type);

  const Shape& shape = *header.shape;
  const int64_t bytes = shape.count() * element.bytes;
  const Storage storage(bytes <= limit ? bytes : 0);
  NBLA_REQUIRE(bytes <= limit && read(storage.memory(), bytes) == bytes,
               "it is cut short: shape {} needs {} bytes of values", shape, bytes);
  make_native(element, static_cast<char*>(storage.memory()), shape.count());
  AxisOrder order = iota(shape.ndim());
  if (*header.fortran_order) std::ranges::reverse(order);
  return {Layout::dense(shape, order), element.dtype, storage};
}

}  // namespace

Tensor load_npy(const std::string& path) {
  InputFile file(path);
  const auto read = [&](void* target, int64_t bytes) { return file.read(target, bytes); };
  return blaming(core::format("cannot load '{}'", path).c_str(),
                 [&] { return read_array(read, file.size().value_or(INT64_MAX)); });
}

Tensor read_npy(std::string_view& bytes) {
  const auto read = [&](void* target, int64_t wanted) {
    const size_t copied = bytes.copy(static_cast<char*>(target), wanted);
    bytes.remove_prefix(copied);
    return static_cast<int64_t>(copied);
  };
  return read_array(read, std::ssize(bytes));
}

void save_npy(const std::string& path, const View& array) {
  std::string header = core::format("{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }",
                                    size_of(array.dtype) == 1 ? "|" : "<", code_of(array.dtype), array.shape);
  // The values start at a multiple of 64 bytes.
  constexpr int64_t prefix = magic.size() + 4;
  header.resize(round_up(prefix + std::ssize(header) + 1, 64) - prefix, ' ');
  header.back() = '\n';
  const char version_and_size[] = {1, 0, static_cast<char>(header.size()),
                                   static_cast<char>(header.size() >> 8)};
  write_file(path, {magic, {version_and_size, 4}, header, bytes_of(array)});
}

}  // namespace nbla::io
