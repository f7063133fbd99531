// The system calls of Windows. Paths are UTF-8.
#if defined(_WIN32)

#define NOMINMAX 1
#include <cpuid.h>
#include <fcntl.h>
#include <io.h>
#include <windows.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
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

// Only a full path behind \\?\ may be longer than MAX_PATH.
std::wstring system_path(const std::string& path) {
  const std::wstring given = widened(path);
  std::wstring full(longest_path, 0);
  const DWORD size = GetFullPathNameW(given.c_str(), longest_path, full.data(), nullptr);
  if (size < MAX_PATH || size >= longest_path) return given;
  full.resize(size);
  if (full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

int errno_for(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH: return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
    case ERROR_WRITE_PROTECT: return EACCES;
    case ERROR_FILE_EXISTS: return EEXIST;
    case ERROR_INVALID_NAME: return EINVAL;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_DISK_FULL: return ENOSPC;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    default: return EIO;
  }
}

void set_errno_from_last_error() { errno = errno_for(GetLastError()); }

// Of a file or a folder. As on other systems, it can be renamed or deleted while it is open.
HANDLE open_handle(const std::string& path, DWORD access, DWORD creation = OPEN_EXISTING) {
  const std::wstring name = system_path(path);
  const HANDLE file =
      CreateFileW(name.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                  creation, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (file == INVALID_HANDLE_VALUE) set_errno_from_last_error();
  return file;
}

HANDLE handle_of(int file) { return reinterpret_cast<HANDLE>(_get_osfhandle(file)); }

std::optional<FileStatus> status_of_handle(HANDLE file) {
  if (GetFileType(file) != FILE_TYPE_DISK) return FileStatus{};  // a pipe or a device
  BY_HANDLE_FILE_INFORMATION facts;
  if (!GetFileInformationByHandle(file, &facts)) return std::nullopt;
  constexpr int64_t ticks_per_second = 10'000'000, seconds_from_1601_to_1970 = 11'644'473'600;
  const bool is_folder = facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
  return FileStatus{.is_regular = !is_folder,
                    .is_folder = is_folder,
                    .size = int64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow,
                    .permissions = 0,
                    .written_at = std::bit_cast<int64_t>(facts.ftLastWriteTime) / ticks_per_second -
                                  seconds_from_1601_to_1970};
}

struct VectorSets {
  bool avx2, avx512;
};

// The toolchain has no library behind __builtin_cpu_supports.
const VectorSets& vector_sets() {
  static const VectorSets sets = [] {
    unsigned basic = 0, extended = 0, unused;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 0, &unused, &extended, &unused, &unused);
    const auto has_all = [](uint64_t bits, uint64_t wanted) { return (bits & wanted) == wanted; };
    if (!has_all(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return VectorSets{};
    unsigned saved;  // the registers that the system keeps for each thread
    asm("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    constexpr unsigned avx_registers = 0x06, avx512_registers = 0xe0;
    const bool avx2 = has_all(saved, avx_registers) && has_all(extended, bit_AVX2);
    return VectorSets{avx2, avx2 && has_all(saved, avx512_registers) &&
                                has_all(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)};
  }();
  return sets;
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

bool cpu_has_avx2() { return vector_sets().avx2; }
bool cpu_has_avx512() { return vector_sets().avx512; }

// Processors come in groups of up to 64. A process spans all groups on Windows 11, and has one on Windows 10.
int usable_cores() {
  DWORD_PTR allowed = 0, all = 0;  // within one group
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  USHORT count = GetActiveProcessorGroupCount();
  std::vector<USHORT> groups(count);
  if (count == 1 || allowed != all || !GetProcessGroupAffinity(GetCurrentProcess(), &count, groups.data()))
    return std::max(1, std::popcount(allowed));
  int cores = 0;
  for (int i = 0; i < count; ++i) cores += GetActiveProcessorCount(groups[i]);
  return cores;
}

int current_core() { return -1; }
void leave_core(int) {}

std::optional<std::string> own_program() { return path_of(nullptr); }

// Those of `main` are in the system's code page, which lacks most letters.
std::vector<std::string> program_arguments(int, char**) {
  int count = 0;
  wchar_t** const words = CommandLineToArgvW(GetCommandLineW(), &count);
  std::vector<std::string> arguments;
  for (int i = 0; i < count; ++i) arguments.push_back(narrowed(words[i], lstrlenW(words[i])));
  LocalFree(words);
  return arguments;
}

void write_text(std::FILE* stream, const std::string& text) {
  const HANDLE console = handle_of(_fileno(stream));
  if (DWORD mode; !GetConsoleMode(console, &mode)) return void(std::fputs(text.c_str(), stream));
  std::fflush(stream);
  const std::wstring wide = widened(text);
  DWORD written;
  WriteConsoleW(console, wide.data(), static_cast<DWORD>(wide.size()), &written, nullptr);
}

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
  const HANDLE file = open_handle(path, purpose == OpenTo::read ? GENERIC_READ : GENERIC_WRITE,
                                  purpose == OpenTo::write_new ? CREATE_NEW : OPEN_EXISTING);
  if (file == INVALID_HANDLE_VALUE) return -1;
  const int descriptor = _open_osfhandle(reinterpret_cast<intptr_t>(file), _O_BINARY | _O_NOINHERIT);
  if (descriptor < 0) CloseHandle(file);
  return descriptor;
}

int64_t read_some(int file, void* target, int bytes, std::optional<int64_t> offset) {
  if (!offset) return _read(file, target, bytes);
  // Unlike pread, a read at an offset moves the file's position.
  const int64_t position = _telli64(file);
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(*offset);
  place.OffsetHigh = static_cast<DWORD>(*offset >> 32);
  DWORD done = 0;
  if (!ReadFile(handle_of(file), target, bytes, &done, &place) && GetLastError() != ERROR_HANDLE_EOF) {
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

// Only its age tells that a temporary file was left behind.
int hold_file(int) { return -1; }
Lock lock_on(const std::string&) { return Lock::unknown; }

std::optional<FileStatus> status_of(int file) { return status_of_handle(handle_of(file)); }

std::optional<FileStatus> status_of(const std::string& path) {
  const HANDLE file = open_handle(path, FILE_READ_ATTRIBUTES);
  if (file == INVALID_HANDLE_VALUE) return std::nullopt;
  const std::optional<FileStatus> status = status_of_handle(file);
  CloseHandle(file);
  return status;
}

// A new file inherits its folder's.
void set_permissions(int, unsigned) {}

std::string without_links(const std::string& path) {
  const HANDLE file = open_handle(path, FILE_READ_ATTRIBUTES);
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
  const HANDLE listing = FindFirstFileW(system_path(folder + "*").c_str(), &entry);
  if (listing == INVALID_HANDLE_VALUE) return names;
  do {
    names.push_back(narrowed(entry.cFileName, lstrlenW(entry.cFileName)));
  } while (FindNextFileW(listing, &entry));
  FindClose(listing);
  return names;
}

bool replace_file(const std::string& from, const std::string& to) {
  if (MoveFileExW(system_path(from).c_str(), system_path(to).c_str(), MOVEFILE_REPLACE_EXISTING)) return true;
  set_errno_from_last_error();
  return false;
}

void remove_file(const std::string& path) { DeleteFileW(system_path(path).c_str()); }

}  // namespace nbla::core

#endif
