// Reads .npy files, and every element of what they hold.
#include "io/npy.hpp"

#include "core/error.hpp"
#include "mutation.hpp"

namespace nbla::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view bytes = as_bytes(data, size);
  try {
    while (true) io::read_npy(bytes).contiguous().as(core::DType::float32);
  } catch (const Exception&) {
  }
  return 0;
}

// A header states its own length, so a change that moves bytes must put that right.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  constexpr size_t version = 6, length = 8, header = 10;
  size = LLVMFuzzerMutate(data, size, room);
  const size_t end = as_bytes(data, size).find('\n', header);
  if (seed % 4 != 0 && end != std::string_view::npos && data[version] == 1) {
    data[length] = static_cast<uint8_t>(end + 1 - header);
    data[length + 1] = static_cast<uint8_t>((end + 1 - header) >> 8);
  }
  return size;
}

}  // namespace nbla::fuzz
