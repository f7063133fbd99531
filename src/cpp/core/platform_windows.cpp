// The system calls of Windows. Paths are UTF-8.
#if defined(_WIN32)

#define NOMINMAX
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#include <windows.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <thread>
#include <vector>

#include "core/platform.hpp"
#include "core/system_calls.hpp"

namespace nbla::core {
namespace {

constexpr DWORD longest_path = 32768;

std::wstring widened(const std::string& text) {
  std::wstring wide(text.size(), 0);
  const int size = static_cast<int>(text.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrowed(const wchar_t* wide, int size) {
  std::string text(3 * size, 0);
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide, size, text.data(), 3 * size, nullptr, nullptr));
  return text;
}

// Null stands for the program.
std::optional<std::string> path_of(HMODULE module) {
  std::vector<wchar_t> path(longest_path);
  const DWORD size = GetModuleFileNameW(module, path.data(), longest_path);
  if (size == 0 || size == longest_path) return std::nullopt;
  return narrowed(path.data(), size);
}

void set_errno_from_last_error() {
  const DWORD error = GetLastError();
  errno = error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION ? EACCES : EIO;
}

FileStatus described(const struct _stat64& status) {
  const int kind = status.st_mode & _S_IFMT;
  return {kind == _S_IFREG, kind == _S_IFDIR, status.st_size, status.st_mode & 0777u, status.st_mtime};
}

}  // namespace

CacheSizes reported_cache_sizes() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(bytes /
                                                          sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  CacheSizes sizes{};
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return sizes;
  for (const auto& part : parts) {
    if (part.Relationship != RelationCache || part.Cache.Type == CacheInstruction) continue;
    if (part.Cache.Level == 1) sizes.l1 = part.Cache.Size;
    if (part.Cache.Level == 2) sizes.l2 = part.Cache.Size;
  }
  return sizes;
}

int usable_cores() {
  DWORD_PTR allowed = 0, all = 0;  // Both stay empty if the process spans several groups of 64 cores.
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  if (allowed != all) return std::popcount(allowed);
  return static_cast<int>(std::max(1u, std::thread::hardware_concurrency()));
}

int current_core() { return -1; }
void leave_core(int) {}

std::optional<std::string> own_program() { return path_of(nullptr); }

// Large pages need a privilege that programs seldom have.
void* map_pages(size_t bytes) {
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}
void unmap_pages(void* pages, size_t) { VirtualFree(pages, 0, MEM_RELEASE); }

// Windows cannot replace pages in one step, so there nothing is mapped, and weights stay in memory.
int64_t room_on_disk(const std::string&) { return 0; }
bool may_write_file_of(int64_t) { return true; }
int open_private_file(const std::string&) { return -1; }
void* map_file(int, int64_t, size_t, void*) { return nullptr; }
void release_file_pages(void*, size_t) {}
void release_free_heap() {}

size_t page_bytes() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

// Windows has no fork.
bool on_fork(void (*)(), void (*)(), void (*)()) { return true; }

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

std::string host_name() {
  wchar_t name[MAX_COMPUTERNAME_LENGTH + 1];
  DWORD size = MAX_COMPUTERNAME_LENGTH + 1;
  return GetComputerNameW(name, &size) ? narrowed(name, size) : "";
}

std::optional<std::string> own_library() {
  HMODULE module;
  if (!GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, reinterpret_cast<LPCWSTR>(&own_library),
                          &module))
    return std::nullopt;
  return path_of(module);
}

void* load_function(const std::string& library, const char* name, std::string& reason) {
  const HMODULE module = LoadLibraryW(widened(library).c_str());
  const FARPROC function = module ? GetProcAddress(module, name) : nullptr;
  if (!function) reason = "Windows error " + std::to_string(GetLastError());
  return reinterpret_cast<void*>(function);
}

int open_file(const std::string& path, OpenTo purpose) {
  constexpr int flags[] = {_O_RDONLY, _O_WRONLY, _O_WRONLY | _O_CREAT | _O_EXCL};
  return _wopen(widened(path).c_str(), flags[static_cast<int>(purpose)] | _O_BINARY | _O_NOINHERIT,
                _S_IREAD | _S_IWRITE);
}

int64_t read_some(int file, void* target, int bytes, std::optional<int64_t> offset) {
  if (!offset) return _read(file, target, bytes);
  // Unlike pread, a read at an offset moves the file's position.
  const int64_t position = _telli64(file);
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(*offset);
  place.OffsetHigh = static_cast<DWORD>(*offset >> 32);
  DWORD done = 0;
  const auto handle = reinterpret_cast<HANDLE>(_get_osfhandle(file));
  if (!ReadFile(handle, target, bytes, &done, &place) && GetLastError() != ERROR_HANDLE_EOF) {
    set_errno_from_last_error();
    return -1;
  }
  _lseeki64(file, position, SEEK_SET);
  return done;
}

int64_t write_some(int file, const void* source, int bytes) { return _write(file, source, bytes); }
bool flush_file(int file) { return _commit(file) == 0; }
bool close_file(int file) { return _close(file) == 0; }

int open_unnamed_file(const std::string&) { return -1; }
bool name_file(int, const std::string&) { return false; }

// A file that is open cannot be renamed, so none is held.
int hold_file(int) { return -1; }
Lock lock_on(const std::string&) { return Lock::unknown; }

std::optional<FileStatus> status_of(int file) {
  struct _stat64 status;
  return _fstat64(file, &status) == 0 ? std::optional(described(status)) : std::nullopt;
}

std::optional<FileStatus> status_of(const std::string& path) {
  struct _stat64 status;
  return _wstat64(widened(path).c_str(), &status) == 0 ? std::optional(described(status)) : std::nullopt;
}

// A new file inherits its folder's.
void set_permissions(int, unsigned) {}

std::string without_links(const std::string& path) {
  const HANDLE file = CreateFileW(widened(path).c_str(), 0, FILE_SHARE_READ | FILE_SHARE_WRITE, nullptr,
                                  OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) return path;
  std::vector<wchar_t> resolved(longest_path);
  const DWORD size = GetFinalPathNameByHandleW(file, resolved.data(), longest_path, 0);
  CloseHandle(file);
  return size > 0 && size < longest_path ? narrowed(resolved.data(), size) : path;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.find_last_of("/\\:") + 1); }

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  WIN32_FIND_DATAW entry;
  const HANDLE listing = FindFirstFileW(widened(folder + "*").c_str(), &entry);
  if (listing == INVALID_HANDLE_VALUE) return names;
  do {
    names.push_back(narrowed(entry.cFileName, lstrlenW(entry.cFileName)));
  } while (FindNextFileW(listing, &entry));
  FindClose(listing);
  return names;
}

bool replace_file(const std::string& from, const std::string& to) {
  if (MoveFileExW(widened(from).c_str(), widened(to).c_str(), MOVEFILE_REPLACE_EXISTING)) return true;
  set_errno_from_last_error();
  return false;
}

void remove_file(const std::string& path) { _wunlink(widened(path).c_str()); }

}  // namespace nbla::core

#endif
