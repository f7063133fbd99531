// Reading and writing files. Each error names the file and the system's reason.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace nbla::io {

class InputFile {
 public:
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;

  int descriptor() const { return descriptor_; }
  // None for a pipe or a device.
  std::optional<int64_t> size() const { return size_; }

  // Both give the number of bytes read, which falls short only at the end of the file.
  int64_t read(void* target, int64_t bytes) { return transfer(target, bytes, std::nullopt); }
  int64_t read_at(int64_t offset, void* target, int64_t bytes) const {
    return transfer(target, bytes, offset);
  }

 private:
  int64_t transfer(void* target, int64_t bytes, std::optional<int64_t> offset) const;

  std::string path_;
  int descriptor_;
  std::optional<int64_t> size_;
};

// The pieces are written beside `path`, flushed and renamed, so an earlier version survives any failure.
// What killed saves left in that folder is removed. A pipe or a device is written to as it is.
void write_file(const std::string& path, std::initializer_list<std::string_view> pieces);

}  // namespace nbla::io
