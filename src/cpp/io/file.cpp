#include "io/file.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <random>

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

// Temporary files have the names and the locks of nbla/formats/temporary.py, which gives the reasons.
constexpr std::string_view temporary_start = ".nbla-";
constexpr int64_t seconds_until_stale = 24 * 60 * 60;

std::string own_ending() { return "@" + host_name() + ".tmp"; }

std::string temporary_name(const std::string& folder) {
  std::random_device random;
  return core::format("{}{}{}-{}{}", folder, temporary_start, random(), random(), own_ending());
}

void remove_leftovers(const std::string& folder) {
  for (const std::string& name : names_in(folder)) {
    if (!name.starts_with(temporary_start) || !name.ends_with(".tmp")) continue;
    const std::string path = folder + name;
    const std::optional<FileStatus> status = status_of(path);
    // A writer locks its file before it fills it, so the size is taken before the lock is tried.
    const Lock lock = lock_on(path);
    if (!status || lock == Lock::held) continue;
    const bool is_abandoned = lock == Lock::free && status->size > 0 && name.ends_with(own_ending());
    if (is_abandoned || std::time(nullptr) - status->written_at > seconds_until_stale) remove_file(path);
  }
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
  const std::string folder = folder_of(destination), temporary = temporary_name(folder);
  remove_leftovers(folder);
  int descriptor = open_unnamed_file(folder);
  const bool is_unnamed = descriptor >= 0;
  if (!is_unnamed) descriptor = open_file(temporary, OpenTo::write_new);
  if (descriptor < 0) fail_to("write", path, errno);
  const int holder = hold_file(descriptor);
  if (existing) set_permissions(descriptor, existing->permissions);
  int reason = write_and_close(descriptor, pieces, true);
  if (reason == 0 && is_unnamed && !name_file(holder, temporary)) reason = errno;
  if (reason == 0 && !replace_file(temporary, destination)) reason = errno;
  if (holder >= 0) close_file(holder);
  if (reason == 0) return;
  remove_file(temporary);
  fail_to("write", path, reason);
}

}  // namespace nbla::io
