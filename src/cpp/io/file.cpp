#include "io/file.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "core/error.hpp"
#include "core/system_calls.hpp"

namespace nbla::io {
namespace {

using namespace core;

// Some systems refuse to move 2 GB in one call.
int for_one_call(int64_t bytes) { return static_cast<int>(std::min<int64_t>(bytes, 1 << 30)); }

[[noreturn]] void fail_to(const char* verb, const std::string& path, int reason) {
  NBLA_FAIL("cannot {} '{}': {}", verb, path, std::strerror(reason));
}

// Closes the descriptor. Gives 0, or the reason for the first failure.
int write_and_close(int descriptor, std::initializer_list<std::string_view> pieces, bool flush) {
  int reason = 0;
  for (std::string_view rest : pieces) {
    while (!rest.empty() && reason == 0) {
      const int64_t written = write_some(descriptor, rest.data(), for_one_call(rest.size()));
      if (written >= 0) rest.remove_prefix(written);
      if (written < 0 && errno != EINTR) reason = errno;
    }
  }
  if (reason == 0 && flush && !flush_file(descriptor)) reason = errno;
  if (!close_file(descriptor) && reason == 0) reason = errno;
  return reason;
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  descriptor_ = open_file(path_, OpenTo::read);
  if (descriptor_ < 0) fail_to("read", path_, errno);
  const FileStatus status = status_of(descriptor_).value_or(FileStatus{});
  if (status.is_regular) size_ = status.size;
  if (status.is_folder) {
    close_file(descriptor_);
    fail_to("read", path_, EISDIR);
  }
}

InputFile::~InputFile() { close_file(descriptor_); }

int64_t InputFile::transfer(void* target, int64_t bytes, std::optional<int64_t> offset) const {
  int64_t done = 0;
  while (done < bytes) {
    char* const place = static_cast<char*>(target) + done;
    const int64_t got =
        read_some(descriptor_, place, for_one_call(bytes - done), offset ? *offset + done : offset);
    if (got == 0) break;
    if (got > 0) done += got;
    if (got < 0 && errno != EINTR) fail_to("read", path_, errno);
  }
  return done;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  const std::optional<FileStatus> existing = status_of(path);
  if (existing && !existing->is_regular) {
    const int descriptor = open_file(path, OpenTo::write_existing);
    const int reason = descriptor < 0 ? errno : write_and_close(descriptor, pieces, false);
    if (reason != 0) fail_to("write", path, reason);
    return;
  }

  const std::string destination = without_links(path);  // A symbolic link stays one.
  static std::atomic<int64_t> attempts{0};
  std::string temporary;
  int descriptor;
  do {
    temporary = core::format("{}.nbla-{}-{}.tmp", folder_of(destination), process_id(), attempts++);
    descriptor = open_file(temporary, OpenTo::write_new);
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) fail_to("write", path, errno);
  if (existing) set_permissions(descriptor, existing->permissions);
  int reason = write_and_close(descriptor, pieces, true);
  if (reason == 0 && !replace_file(temporary, destination)) reason = errno;
  if (reason == 0) return;
  remove_file(temporary);
  fail_to("write", path, reason);
}

}  // namespace nbla::io
