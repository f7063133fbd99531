// Weights that take memory only while they are being read.
//
// Spilled storage is a read-only mapping of a file that has no name, so that nobody can change or truncate
// it. Its pages can be given back at any moment, and a reader gets them again with the same contents. Arrays
// copy such storage before they write to it.
#pragma once

#include <string_view>

#include "core/tensor.hpp"

namespace nbla::core {

// Each spilled array costs a file and a mapping, which smaller ones do not earn back.
constexpr size_t least_spilled_bytes = size_t{256} << 10;

bool is_spilled(const Storage& storage);

// Gives back the pages of spilled storage, and leaves any other as it is.
void release_pages(const Storage& storage);

// Spills a tensor's storage where it is, so other threads may go on reading it. Storage stays in memory if it
// is small, exposed or on a device, or if no disk has room.
void spill(const Tensor& tensor);

// Makes a spilled tensor from pieces, so that it is never in memory as a whole.
class SpillFile {
 public:
  explicit SpillFile(size_t bytes);
  ~SpillFile();
  SpillFile(const SpillFile&) = delete;

  // False if the bytes cannot be spilled, for the reasons above.
  bool is_open() const { return file_ >= 0; }
  bool append(std::string_view piece);
  // Null unless all the bytes were written, and are those of such a tensor.
  Tensor map(const Shape& shape, DType dtype) const;
  // Puts the file's pages in the place of a block that has the same contents.
  void map_over(const Storage& block) const;

 private:
  bool is_whole() const { return is_open() && written_ == bytes_; }

  int file_ = -1;
  size_t bytes_, written_ = 0;
};

// Part of a file that cannot change, as a spilled tensor. Null if it cannot be mapped.
Tensor map_tensor(int file, int64_t offset, const TensorType& type);

// Between the allocator and this file. A spilled block does not count as live, and is not cached when freed.
void discount_live_bytes(size_t bytes);
// Gives how many bytes were spilled at that address, if any.
size_t forget_spilled(const void* memory);

}  // namespace nbla::core
