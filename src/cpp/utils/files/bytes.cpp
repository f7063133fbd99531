#include "utils/files/bytes.hpp"

#include <zlib.h>

#include "core/error.hpp"
#include "io/file.hpp"

namespace nbla::utils {

std::string read_file(const std::string& path) {
  io::InputFile file(path);
  NBLA_REQUIRE(file.size(), "'{}' is not a regular file", path);
  std::string bytes(*file.size(), '\0');
  bytes.resize(file.read(bytes.data(), bytes.size()));
  return bytes;
}

uint32_t crc32(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace nbla::utils
