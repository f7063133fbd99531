// The emulated NVRTC's "cubin" is this header, and then a shared library for the host.
#pragma once

#include <cstdint>

namespace nbla::emulator {

struct CodeHeader {
  uint64_t magic = 0x6e626c61;
  int64_t bytes = 0;  // none in a dry run
};

}  // namespace nbla::emulator
