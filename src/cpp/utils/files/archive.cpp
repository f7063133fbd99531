#include "utils/files/archive.hpp"

#include <zip.h>

namespace nbla::utils {
namespace {

constexpr int64_t max_members = 10'000;
// The unpacked size may be free_bytes, plus max_expansion times the size of the archive.
constexpr uint64_t free_bytes = 256 << 20, max_expansion = 100;

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

[[noreturn]] void fail_as_damaged(const std::string& cause) {
  NBLA_FAIL("it is cut short, damaged or not a zip archive ({})", cause);
}

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

zip_t* open_zip(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  zip_t* const archive = zip_open_from_source(source.get(), flags, &error);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail_as_damaged(cause);
  zip_source_keep(source.get());  // The archive has taken one reference over.
  return archive;
}

}  // namespace

Archive Archive::in_memory(std::string_view bytes) {
  return {open_zip(source_of(bytes), ZIP_RDONLY), bytes.size()};
}

Archive Archive::in_file(const std::string& path, uint64_t size) {
  NBLA_REQUIRE(size > 0, "the file is empty");
  const Source source(zip_source_file_create(path.c_str(), 0, size, nullptr), zip_source_free);
  NBLA_REQUIRE(source, "it cannot be opened");
  return {open_zip(source, ZIP_RDONLY), size};
}

Archive::Archive(zip* archive, uint64_t file_size) : zip_(archive, zip_discard) {
  const int64_t count = zip_get_num_entries(zip_.get(), 0);
  NBLA_REQUIRE(count <= max_members, "it has {} members, and the limit is {}", count, max_members);
  const uint64_t limit = free_bytes + max_expansion * file_size;
  uint64_t room = limit;
  for (int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(zip_.get(), index, 0, &entry) != 0) fail_as_damaged(zip_strerror(zip_.get()));
    NBLA_REQUIRE(entry.size <= room, "it unpacks to more than {} bytes, the limit for a file of its size",
                 limit);
    room -= entry.size;
    const std::string name = entry.name;
    // macOS adds "._NAME" beside each file that it packs.
    if (!name.substr(name.rfind('/') + 1).starts_with("._"))
      members_.push_back({name, entry.index, entry.size});
  }
}

std::string Archive::unpack(const Member& member) const {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip_.get(), member.index, 0),
                                                               zip_fclose);
  if (!file) fail_as_damaged(zip_strerror(zip_.get()));
  // The checksum is compared by the read that finds the end, so there is room for one byte more.
  std::string content(member.size + 1, '\0');
  uint64_t filled = 0;
  for (int64_t count = 1; count != 0 && filled < content.size(); filled += count) {
    count = zip_fread(file.get(), content.data() + filled, content.size() - filled);
    if (count < 0) fail_as_damaged(zip_file_strerror(file.get()));
  }
  if (filled != member.size) fail_as_damaged("a member does not have its stated size");
  content.pop_back();
  return content;
}

std::string Archive::pack(const Named<std::string>& members) {
  const Source target = source_of({});
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive(open_zip(target, ZIP_TRUNCATE), zip_discard);
  const auto require = [&](bool done) {
    NBLA_REQUIRE(done, "cannot make the archive: {}", zip_strerror(archive.get()));
  };
  for (const auto& [name, content] : members) {
    Source source = source_of(content);
    const int64_t index = zip_file_add(archive.get(), name.c_str(), source.get(), ZIP_FL_ENC_GUESS);
    require(index >= 0);
    source.release();
    require(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
  }
  require(zip_close(archive.get()) == 0);
  archive.release();

  zip_stat_t packed;
  const bool is_open = zip_source_stat(target.get(), &packed) == 0 && zip_source_open(target.get()) == 0;
  std::string bytes(is_open ? packed.size : 0, '\0');
  NBLA_REQUIRE(is_open && zip_source_read(target.get(), bytes.data(), bytes.size()) == std::ssize(bytes),
               "cannot make the archive: {}", zip_error_strerror(zip_source_error(target.get())));
  return bytes;
}

}  // namespace nbla::utils
