#include "core/storage.hpp"

#include <algorithm>
#include <new>

#include "core/device.hpp"
#include "core/integers.hpp"
#include "core/poison.hpp"

namespace nbla::core {

Storage::Header* Storage::new_header(size_t trailing_bytes) {
  return new (::operator new(sizeof(Header) + trailing_bytes)) Header;
}

Storage::Storage(size_t bytes, Device* device) {
  if (device) {
    void* const memory = device->allocate(std::max<size_t>(bytes, 1));
    header_ = new_header(0);
    header_->device = device;
    header_->memory = memory;
  } else if (bytes < least_cached_block) {
    header_ = new_header(bytes + memory_alignment);
    char* const after_header = reinterpret_cast<char*>(header_ + 1);
    header_->memory = after_header + -reinterpret_cast<uintptr_t>(after_header) % memory_alignment;
    poison(after_header, bytes + memory_alignment);
    unpoison(header_->memory, bytes);
  } else {
    const Block block = allocate_block(bytes);
    header_ = new_header(0);
    header_->block = block;
    header_->memory = block.memory;
  }
  header_->bytes = bytes;
}

Storage::Storage(void* memory, size_t bytes, std::function<void()> release) : header_(new_header(0)) {
  header_->exposures = 1;
  header_->memory = memory;
  header_->bytes = bytes;
  header_->release = std::move(release);
}

void Storage::destroy() {
  if (header_->device) header_->device->free(header_->memory);
  if (header_->block.memory) free_block(header_->block);
  if (header_->release) header_->release();
  header_->~Header();
  ::operator delete(header_);
}

}  // namespace nbla::core
