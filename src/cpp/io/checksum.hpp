#pragma once

#include <cstdint>
#include <string_view>

namespace nbla::io {

// XXH64 with seed 0, as specified at https://xxhash.com. It keeps up with memory on any processor.
uint64_t checksum(std::string_view bytes);

}  // namespace nbla::io
