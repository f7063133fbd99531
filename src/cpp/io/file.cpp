#include "io/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "core/error.hpp"

namespace nbla::io {
namespace {

// Some systems refuse to move 2 GB in one call.
constexpr int64_t most_bytes_per_call = 1 << 30;

[[noreturn]] void fail_to(const char* verb, const std::string& path, int reason) {
  NBLA_FAIL("cannot {} '{}': {}", verb, path, std::strerror(reason));
}

// Closes the descriptor. Gives 0, or the reason for the first failure.
int write_and_close(int descriptor, std::initializer_list<std::string_view> pieces, bool flush) {
  int reason = 0;
  for (std::string_view rest : pieces) {
    while (!rest.empty() && reason == 0) {
      const ssize_t written =
          write(descriptor, rest.data(), std::min<size_t>(rest.size(), most_bytes_per_call));
      if (written >= 0) rest.remove_prefix(written);
      if (written < 0 && errno != EINTR) reason = errno;
    }
  }
  if (reason == 0 && flush && fsync(descriptor) != 0) reason = errno;
  if (close(descriptor) != 0 && reason == 0) reason = errno;
  return reason;
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail_to("read", path_, errno);
  struct stat status{};
  fstat(descriptor_, &status);
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
  if (S_ISDIR(status.st_mode)) {
    close(descriptor_);
    fail_to("read", path_, EISDIR);
  }
}

InputFile::~InputFile() { close(descriptor_); }

int64_t InputFile::transfer(void* target, int64_t bytes, std::optional<int64_t> offset) const {
  int64_t done = 0;
  while (done < bytes) {
    char* const place = static_cast<char*>(target) + done;
    const size_t wanted = std::min(bytes - done, most_bytes_per_call);
    const ssize_t got =
        offset ? pread(descriptor_, place, wanted, *offset + done) : ::read(descriptor_, place, wanted);
    if (got == 0) break;
    if (got > 0) done += got;
    if (got < 0 && errno != EINTR) fail_to("read", path_, errno);
  }
  return done;
}

void write_file(const std::string& path, std::initializer_list<std::string_view> pieces) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    const int reason = descriptor < 0 ? errno : write_and_close(descriptor, pieces, false);
    if (reason != 0) fail_to("write", path, reason);
    return;
  }

  char resolved[PATH_MAX];  // A symbolic link stays one.
  const std::string destination = exists && realpath(path.c_str(), resolved) ? resolved : path;
  const std::string folder = destination.substr(0, destination.rfind('/') + 1);
  static std::atomic<int64_t> attempts{0};
  std::string temporary;
  int descriptor;
  do {
    temporary = core::format("{}.nbla-{}-{}.tmp", folder, getpid(), attempts++);
    descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) fail_to("write", path, errno);
  if (exists) fchmod(descriptor, status.st_mode & 0777);
  int reason = write_and_close(descriptor, pieces, true);
  if (reason == 0 && rename(temporary.c_str(), destination.c_str()) != 0) reason = errno;
  if (reason == 0) return;
  unlink(temporary.c_str());
  fail_to("write", path, reason);
}

}  // namespace nbla::io
