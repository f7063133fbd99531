#include "core/spill.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "core/system_calls.hpp"

namespace nbla::core {
namespace {

// Spilling never takes the last of a disk.
constexpr int64_t disk_bytes_left_free = int64_t{1} << 30;

// Linux caches a file in runs of pages as long as the writes were, and a read maps a whole run. With short
// runs, looking up a few rows of a table maps little of it.
constexpr size_t bytes_per_write = size_t{64} << 10;

struct Mappings {
  std::mutex mutex;
  std::unordered_map<const void*, size_t> bytes_at;
};

// Never destroyed, since arrays may outlive static destructors.
Mappings& mappings() {
  static Mappings* const instance = new Mappings;
  return *instance;
}

void lock_mappings() { mappings().mutex.lock(); }
void unlock_mappings() { mappings().mutex.unlock(); }
[[maybe_unused]] const bool mappings_survive_fork = on_fork(lock_mappings, unlock_mappings, unlock_mappings);

// False if another thread was first.
bool note_spilled(const Storage& storage) {
  const std::lock_guard lock(mappings().mutex);
  return mappings().bytes_at.emplace(storage.memory(), storage.bytes()).second;
}

int open_spill_file(size_t bytes) {
  const int64_t room = static_cast<int64_t>(bytes) + disk_bytes_left_free;
  const auto open_in = [&](const char* folder) {
    const bool suits = folder && *folder && room_on_disk(folder) >= room;
    return suits && may_write_file_of(static_cast<int64_t>(bytes)) ? open_private_file(folder) : -1;
  };
  if (const char* const chosen = std::getenv("NBLA_SPILL_DIR")) return open_in(chosen);
  for (const char* const folder :
       std::initializer_list<const char*>{std::getenv("TMPDIR"), "/var/tmp", "/tmp"}) {
    if (const int file = open_in(folder); file >= 0) return file;
  }
  return -1;
}

// Mappings start at the start of a page.
size_t place_in_page(uintptr_t address) { return address % page_bytes(); }

}  // namespace

bool is_spilled(const Storage& storage) {
  if (!storage || storage.bytes() < least_spilled_bytes || storage.device()) return false;
  const std::lock_guard lock(mappings().mutex);
  return mappings().bytes_at.contains(storage.memory());
}

size_t forget_spilled(const void* memory) {
  const std::lock_guard lock(mappings().mutex);
  const auto entry = mappings().bytes_at.extract(memory);
  return entry ? entry.mapped() : 0;
}

void release_pages(const Storage& storage) {
  if (!is_spilled(storage)) return;
  const size_t head = place_in_page(reinterpret_cast<uintptr_t>(storage.memory()));
  release_file_pages(static_cast<char*>(storage.memory()) - head, head + storage.bytes());
}

void spill(const Tensor& tensor) {
  const Storage& storage = tensor.storage;
  if (is_spilled(storage)) return release_pages(storage);
  // What remains is a block of whole pages from the allocator.
  static_assert(least_spilled_bytes >= least_cached_block);
  if (!storage || storage.exposed() || storage.device()) return;
  SpillFile file(storage.bytes());
  if (file.append({static_cast<const char*>(storage.memory()), storage.bytes()})) file.map_over(storage);
}

SpillFile::SpillFile(size_t bytes) : bytes_(bytes) {
  if (bytes >= least_spilled_bytes) file_ = open_spill_file(bytes);
}

SpillFile::~SpillFile() {
  if (is_open()) close_file(file_);
}

bool SpillFile::append(std::string_view piece) {
  while (is_open() && !piece.empty()) {
    const int64_t moved =
        write_some(file_, piece.data(), static_cast<int>(std::min(piece.size(), bytes_per_write)));
    if (moved > 0) {
      piece.remove_prefix(moved);
      written_ += moved;
    } else if (moved == 0 || errno != EINTR) {
      close_file(std::exchange(file_, -1));
    }
  }
  return is_open();
}

Tensor SpillFile::map(const Shape& shape, DType dtype) const {
  const TensorType type{shape, dtype};
  return is_whole() && std::cmp_equal(type.bytes(), bytes_) ? map_tensor(file_, 0, type) : Tensor();
}

void SpillFile::map_over(const Storage& block) const {
  if (is_whole() && map_file(file_, 0, bytes_, block.memory()) && note_spilled(block))
    discount_live_bytes(bytes_);
}

Tensor map_tensor(int file, int64_t offset, const TensorType& type) {
  const size_t head = place_in_page(offset), bytes = type.bytes();
  if (bytes < least_spilled_bytes) return {};
  char* const pages = static_cast<char*>(map_file(file, offset - head, head + bytes, nullptr));
  if (!pages) return {};
  Storage storage(pages + head, bytes, [=] {
    forget_spilled(pages + head);
    unmap_pages(pages, head + bytes);
  });
  storage.count_exposures(-1);  // Unlike other borrowed memory, nobody can write to it.
  note_spilled(storage);
  return {Layout::dense(type.shape), type.dtype, std::move(storage)};
}

}  // namespace nbla::core
