#include "formats/nbla_file.hpp"

#include <array>
#include <cstring>

#include "core/error.hpp"
#include "core/spill.hpp"
#include "core/system_calls.hpp"
#include "formats/nbla_table.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "model/constants.hpp"

namespace nbla::model {
namespace {

using Magic = std::array<char, 8>;

// As in PNG, a transfer that takes the file for text changes these.
constexpr Magic magic{'\x89', 'N', 'B', 'L', 'A', '\r', '\n', '\x1a'};

struct Header {
  Magic magic;
  uint64_t version, table_bytes, table_checksum;
};

struct Trailer {
  uint64_t model_bytes;
  Magic magic;
};

template <class Record>
std::string bytes_of(const Record& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

template <class... Args>
void require(bool condition, const char* pattern, const Args&... args) {
  if (!condition) fail(Exception::Kind::value, pattern, args...);
}

}  // namespace

FileContents encode(ModelGraph graph, std::span<const Tensor> arrays) {
  FileContents contents;
  graph.arrays.clear();
  for (const Tensor& original : arrays) {
    const Tensor& array = contents.arrays.emplace_back(in_narrowest_dtype(original));
    graph.arrays.push_back({{array.shape, array.dtype}, io::checksum(io::bytes_of(array))});
  }
  const std::string table = encode_table(graph);
  contents.head = bytes_of(Header{magic, format_version, table.size(), io::checksum(table)}) + table;
  return contents;
}

std::string encode_trailer(int64_t model_bytes) {
  return bytes_of(Trailer{static_cast<uint64_t>(model_bytes), magic});
}

ModelFile::ModelFile(const std::string& path, const std::string& name)
    : file_(std::make_unique<io::InputFile>(path)),
      culprit_(core::format("cannot load '{}'", name)),
      is_own_program_(path == own_program()) {
  blaming(culprit_.c_str(), [&] {
    require(file_->size().has_value(), "a model must be a regular file, not a pipe or a device");
    open(*file_->size());
  });
  // An open file would cost each model a descriptor, and keep a deleted file on its disk.
  if (std::ranges::none_of(kept_, [](const Tensor& array) { return !array; })) file_.reset();
}

ModelFile::ModelFile(std::string_view memory) : memory_(memory), culprit_("cannot load the model") {
  blaming(culprit_.c_str(), [&] { open(std::ssize(memory)); });
  memory_ = {};
}

void ModelFile::read(int64_t offset, void* target, int64_t bytes) const {
  if (file_) return require(file_->read_at(offset, target, bytes) == bytes, "it was cut short while in use");
  memory_.copy(static_cast<char*>(target), bytes, offset);
}

template <class Record>
Record ModelFile::read_record(int64_t offset) const {
  Record record;
  read(offset, &record, sizeof record);
  return record;
}

void ModelFile::open(int64_t size) {
  constexpr int64_t header_bytes = sizeof(Header), trailer_bytes = sizeof(Trailer);
  require(size >= header_bytes, "it has {} bytes, too few for a .nbla model", size);
  int64_t start = 0, end = size;
  if (read_record<Magic>(0) != magic) {
    end -= trailer_bytes;
    const auto trailer = read_record<Trailer>(end);
    require(trailer.magic == magic,
            "it is not a .nbla model, nor a program that ends in one. Make one with nbla compile");
    require(trailer.model_bytes >= sizeof(Header) && trailer.model_bytes <= static_cast<uint64_t>(end),
            "it is damaged: the size of its model is wrong");
    start = end - static_cast<int64_t>(trailer.model_bytes);
  }
  const auto header = read_record<Header>(start);
  require(header.magic == magic && header.version != 0, "it is damaged: its header is wrong");
  require(header.version <= format_version,
          "its format has version {}, but this nbla reads up to {}. Use a newer nbla", header.version,
          format_version);

  int64_t offset = start + header_bytes;
  require(header.table_bytes <= static_cast<uint64_t>(end - offset), "it is cut short");
  std::string table(header.table_bytes, 0);
  read(offset, table.data(), std::ssize(table));
  require(io::checksum(table) == header.table_checksum, "it is damaged: the checksum of its graph is wrong");
  graph_ = decode_table(table, header.version);

  offset += std::ssize(table);
  for (const StoredArray& array : graph_.arrays) {
    std::string padding(header.version == 1 ? 0 : (start - offset) & (array_alignment - 1), 0);
    require(std::ssize(padding) <= end - offset, "it is cut short");
    read(std::exchange(offset, offset + std::ssize(padding)), padding.data(), std::ssize(padding));
    require(padding.find_first_not_of('\0') == padding.npos, "it is damaged between its arrays");
    require(array.type.bytes() <= end - offset, "it is cut short");
    offsets_.push_back(std::exchange(offset, offset + array.type.bytes()));
  }
  require(offset == end, "it is damaged: {} bytes follow its end", end - offset);
  for (int64_t i = 0; i < std::ssize(offsets_); ++i) kept_.push_back(check_and_keep(i));
  // Small arrays stay in memory so that the file may change. That is no use if it cannot, or is still needed.
  if (is_own_program_ || std::ranges::any_of(kept_, std::logical_not())) {
    for (Tensor& array : kept_) {
      if (!is_spilled(array.storage)) array = {};
    }
  }
}

void ModelFile::check_array(int64_t index, const Tensor& array) const {
  const std::string_view bytes = io::bytes_of(array);
  require(io::checksum(bytes) == graph_.arrays[index].checksum,
          "it is damaged: the checksum of its array {} is wrong", index);
  require(array.dtype != DType::boolean || bytes.find_first_not_of({"\0\1", 2}) == bytes.npos,
          "it is damaged: its array {} has booleans other than 0 and 1", index);
}

Tensor ModelFile::read_checked(int64_t index) const {
  const TensorType& type = graph_.arrays[index].type;
  Tensor array = Tensor::empty(Layout::dense(type.shape), type.dtype);
  read(offsets_[index], array.base, type.bytes());
  check_array(index, array);
  return array;
}

Tensor ModelFile::spilled_copy(int64_t index) const {
  const TensorType& type = graph_.arrays[index].type;
  SpillFile copy(type.bytes());
  std::string piece;
  for (int64_t done = 0; copy.is_open() && done < type.bytes(); done += std::ssize(piece)) {
    piece.resize(std::min<int64_t>(least_spilled_bytes, type.bytes() - done));
    read(offsets_[index] + done, piece.data(), std::ssize(piece));
    copy.append(piece);
  }
  return copy.map(type.shape, type.dtype);
}

// Only the running program's file is mapped itself: the system lets nobody write to that. A mapping of any
// other could change under a run, or end in a crash once the file is truncated.
Tensor ModelFile::check_and_keep(int64_t index) const {
  const TensorType& type = graph_.arrays[index].type;
  Tensor mapped;
  if (is_own_program_) {
    if (offsets_[index] % array_alignment == 0)
      mapped = map_tensor(file_->descriptor(), offsets_[index], type);
  } else {
    mapped = spilled_copy(index);
  }
  if (mapped) {
    check_array(index, mapped);
    release_pages(mapped.storage);
    return mapped;
  }
  const Tensor array = read_checked(index);
  return !file_ || std::cmp_less(type.bytes(), least_spilled_bytes) ? array : Tensor();
}

Tensor ModelFile::read_array(int64_t index) const {
  return kept_[index] ? kept_[index] : blaming(culprit_.c_str(), [&] { return read_checked(index); });
}

}  // namespace nbla::model
