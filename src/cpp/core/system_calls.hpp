// The system calls that only a few files need; platform.hpp has the others.
// platform.cpp makes them on Linux and macOS, and platform_windows.cpp on Windows.
#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "core/platform.hpp"

namespace nbla::core {

// Zero or less where the system does not say.
CacheSizes reported_cache_sizes();

int process_id();
std::string host_name();

// A path that opens the running program's own file.
std::optional<std::string> own_program();

// The words of the command line, given those of `main`. On Windows they become UTF-8, as paths are.
std::vector<std::string> program_arguments(int count, char** words);

// A console shows UTF-8 text rightly whatever its code page is. Files and pipes get the bytes.
void write_text(std::FILE* stream, const std::string& text);

// The file of the shared library that holds this code.
std::optional<std::string> own_library();

// Loads a shared library for good, and finds a function in it. Gives null, and the reason, if it cannot.
void* load_function(const std::string& library, const char* name, std::string& reason);

// Files are descriptors. A call that fails gives false, -1 or nothing, and leaves the reason in errno.

enum class OpenTo { read, write_existing, write_new };
int open_file(const std::string& path, OpenTo purpose);
bool close_file(int file);

// A new file in `folder` that vanishes with the process unless it is given a name. Only Linux has them.
int open_unnamed_file(const std::string& folder);
bool name_file(int file, const std::string& path);

// The free bytes of a folder's disk. Zero if its files would take memory, as in a tmpfs.
int64_t room_on_disk(const std::string& folder);
// False if the process has a lower limit, beyond which a write would kill it.
bool may_write_file_of(int64_t bytes);
// A new file to write and read, which no name leads to. It vanishes with its last descriptor or mapping.
int open_private_file(const std::string& folder);

size_t page_bytes();
// Read-only, from a multiple of the page size on, and until `unmap_pages`. Null if the file cannot be mapped.
// Given a `place`, the pages there are replaced in one step.
void* map_file(int file, int64_t offset, size_t bytes, void* place);
// They stop counting as the process's memory, until they are read again.
void release_file_pages(void* pages, size_t bytes);

// Gives the system those pages of the C library's heap that hold nothing, where the library would keep them.
void release_free_heap();

// Locks a file, if its file system has locks, and gives a second descriptor that keeps the lock until it is
// closed or the process ends.
int hold_file(int file);
enum class Lock { held, free, unknown };
Lock lock_on(const std::string& path);

// Both give the number of bytes moved. Without an offset, reading goes on where it stopped.
int64_t read_some(int file, void* target, int bytes, std::optional<int64_t> offset);
int64_t write_some(int file, const void* source, int bytes);

// Returns when what was written would survive a loss of power.
bool flush_file(int file);

struct FileStatus {
  bool is_regular, is_folder;
  int64_t size;
  unsigned permissions;
  int64_t written_at;  // in seconds since 1970
};
std::optional<FileStatus> status_of(int file);
std::optional<FileStatus> status_of(const std::string& path);
void set_permissions(int file, unsigned permissions);

// Where symbolic links lead, or `path` itself if that cannot be told.
std::string without_links(const std::string& path);
// With its closing separator, or empty.
std::string folder_of(const std::string& path);

std::vector<std::string> names_in(const std::string& folder);

// In one step, also if `to` exists.
bool replace_file(const std::string& from, const std::string& to);
void remove_file(const std::string& path);

}  // namespace nbla::core
