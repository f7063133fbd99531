// The system calls of Linux and macOS.
#if !defined(_WIN32)

#include "core/platform.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/cgroups.hpp"
#include "core/integers.hpp"
#include "core/system_calls.hpp"

#if defined(__APPLE__)
#include <mach-o/dyld.h>
#include <sys/sysctl.h>
#else
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/vfs.h>
#endif

namespace nbla::core {

#if defined(__APPLE__)

namespace {

int64_t system_value(const char* name) {
  int64_t value = 0;  // Some are only 32 bits wide, and fill its lower half.
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

// Level 0 is the performance cores, several of which share a second cache.
CacheSizes reported_cache_sizes() {
  if (const int64_t sharers = system_value("hw.perflevel0.cpusperl2")) {
    return {system_value("hw.perflevel0.l1dcachesize"), system_value("hw.perflevel0.l2cachesize") / sharers};
  }
  return {system_value("hw.l1dcachesize"), system_value("hw.l2cachesize")};
}

int usable_cores() { return static_cast<int>(std::max(1u, std::thread::hardware_concurrency())); }
int current_core() { return -1; }
void leave_core(int) {}

std::optional<std::string> own_program() {
  char path[PATH_MAX];
  uint32_t bytes = sizeof path;
  if (_NSGetExecutablePath(path, &bytes) == 0) return path;
  return std::nullopt;
}

#else

// sysconf knows the sizes only with glibc on x86-64. The kernel lists the caches as L1 data, L1 code, L2.
CacheSizes reported_cache_sizes() {
#if defined(__x86_64__) && defined(_SC_LEVEL1_DCACHE_SIZE)
  return {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
#else
  const auto bytes = [](const std::string& index) {
    long kilobytes = 0;
    if (std::FILE* file =
            std::fopen(("/sys/devices/system/cpu/cpu0/cache/" + index + "/size").c_str(), "r")) {
      if (std::fscanf(file, "%ld", &kilobytes) != 1) kilobytes = 0;
      std::fclose(file);
    }
    return kilobytes * 1024;
  };
  return {bytes("index0"), bytes("index2")};
#endif
}

int usable_cores() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  return std::max(1, capped_by_cgroups(cores));
}

int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

std::optional<std::string> own_program() {
  // A bare container may have no /proc.
  if (access("/proc/self/exe", F_OK) == 0) return "/proc/self/exe";
  if (const auto path = getauxval(AT_EXECFN)) return reinterpret_cast<const char*>(path);
  return std::nullopt;
}

#endif

void* map_pages(size_t bytes) {
  constexpr size_t huge_page = size_t{2} << 20;
  // Only aligned ranges can be backed by huge pages, so map more than needed and trim both ends.
  const size_t slack = bytes >= huge_page ? huge_page : 0;
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (!slack) return mapped;
  const size_t head = -reinterpret_cast<uintptr_t>(mapped) % huge_page;
  char* pages = static_cast<char*>(mapped) + head;
  if (head) munmap(mapped, head);
  munmap(pages + round_up(bytes, sysconf(_SC_PAGESIZE)), slack - head);
#if defined(MADV_HUGEPAGE)
  madvise(pages, bytes, MADV_HUGEPAGE);
#endif
  return pages;
}

void unmap_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

bool on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  return pthread_atfork(before, in_parent, in_child) == 0;
}

std::vector<std::string> program_arguments(int count, char** words) { return {words, words + count}; }

void write_text(std::FILE* stream, const std::string& text) { std::fputs(text.c_str(), stream); }

int process_id() { return getpid(); }

std::string host_name() {
  char name[256] = "";
  return gethostname(name, sizeof name - 1) == 0 ? name : "";
}

std::optional<std::string> own_library() {
  Dl_info found;
  if (dladdr(reinterpret_cast<void*>(&own_library), &found) && found.dli_fname) return found.dli_fname;
  return std::nullopt;
}

void* load_function(const std::string& library, const char* name, std::string& reason) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const function = handle ? dlsym(handle, name) : nullptr;
  if (const char* const error = function ? nullptr : dlerror()) reason = error;
  return function;
}

int open_file(const std::string& path, OpenTo purpose) {
  constexpr int flags[] = {O_RDONLY, O_WRONLY, O_WRONLY | O_CREAT | O_EXCL};
  return open(path.c_str(), flags[static_cast<int>(purpose)] | O_CLOEXEC, 0666);
}

int64_t read_some(int file, void* target, int bytes, std::optional<int64_t> offset) {
  return offset ? pread(file, target, bytes, *offset) : read(file, target, bytes);
}

int64_t write_some(int file, const void* source, int bytes) { return write(file, source, bytes); }

bool flush_file(int file) {
#if defined(F_FULLFSYNC)
  if (fcntl(file, F_FULLFSYNC) == 0) return true;  // On macOS, fsync stops at the drive's own cache.
#endif
  return fsync(file) == 0;
}

bool close_file(int file) { return close(file) == 0; }

int open_unnamed_file([[maybe_unused]] const std::string& folder) {
#if defined(O_TMPFILE)
  if (access("/proc/self/fd", F_OK) == 0)
    return open((folder + ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
#endif
  return -1;
}

bool name_file(int file, const std::string& path) {
  const std::string source = "/proc/self/fd/" + std::to_string(file);
  return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

int64_t room_on_disk(const std::string& folder) {
#if !defined(__APPLE__)
  constexpr uint32_t tmpfs = 0x01021994, ramfs = 0x858458f6;  // from statfs(2)
  struct statfs kind;
  if (statfs(folder.c_str(), &kind) != 0) return 0;
  if (const auto type = static_cast<uint32_t>(kind.f_type); type == tmpfs || type == ramfs) return 0;
#endif
  struct statvfs disk;
  return statvfs(folder.c_str(), &disk) == 0 ? static_cast<int64_t>(disk.f_bavail * disk.f_frsize) : 0;
}

bool may_write_file_of(int64_t bytes) {
  rlimit limit;
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(bytes) <= limit.rlim_cur;
}

int open_private_file(const std::string& folder) {
#if defined(O_TMPFILE)
  return open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
#else
  std::string path = folder + "/.nbla-XXXXXX";
  const int file = mkostemp(path.data(), O_CLOEXEC);
  if (file >= 0) unlink(path.c_str());
  return file;
#endif
}

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

void* map_file(int file, int64_t offset, size_t bytes, void* place) {
  // A file that cannot be mapped must show that before `place` is touched, where a failure may leave a gap.
  void* pages = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, offset);
  if (place && pages != MAP_FAILED) {
    munmap(pages, bytes);
    pages = mmap(place, bytes, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, offset);
  }
  return pages == MAP_FAILED ? nullptr : pages;
}

void release_file_pages(void* pages, size_t bytes) { madvise(pages, bytes, MADV_DONTNEED); }

void release_free_heap() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

int hold_file(int file) {
  while (flock(file, LOCK_EX) != 0 && errno == EINTR) continue;
  return fcntl(file, F_DUPFD_CLOEXEC, 0);
}

Lock lock_on(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
  if (file < 0) return Lock::unknown;
  const Lock lock = flock(file, LOCK_SH | LOCK_NB) == 0 ? Lock::free
                    : errno == EWOULDBLOCK              ? Lock::held
                                                        : Lock::unknown;
  close(file);
  return lock;
}

namespace {

FileStatus described(const struct stat& status) {
  return {S_ISREG(status.st_mode), S_ISDIR(status.st_mode), status.st_size, status.st_mode & 0777u,
          status.st_mtime};
}

}  // namespace

std::optional<FileStatus> status_of(int file) {
  struct stat status;
  return fstat(file, &status) == 0 ? std::optional(described(status)) : std::nullopt;
}

std::optional<FileStatus> status_of(const std::string& path) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 ? std::optional(described(status)) : std::nullopt;
}

void set_permissions(int file, unsigned permissions) { fchmod(file, permissions); }

std::string without_links(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) ? resolved : path;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  if (DIR* const listing = opendir((folder + ".").c_str())) {
    while (const dirent* const entry = readdir(listing)) names.push_back(entry->d_name);
    closedir(listing);
  }
  return names;
}

bool replace_file(const std::string& from, const std::string& to) {
  return rename(from.c_str(), to.c_str()) == 0;
}

void remove_file(const std::string& path) { unlink(path.c_str()); }

}  // namespace nbla::core

#endif
