// The bytes of a .nbla file. docs/executables.md describes them.
#pragma once

#include <memory>

#include "io/file.hpp"
#include "model/graph.hpp"

namespace nbla::model {

// The file is `head`, and then each array after the zeros that bring it to a multiple of `array_alignment`.
constexpr int64_t array_alignment = 64;
struct FileContents {
  std::string head;
  std::vector<Tensor> arrays;
};
FileContents encode(ModelGraph graph, std::span<const Tensor> arrays);

// What follows a model of that size when it is joined to the end of a program.
std::string encode_trailer(int64_t model_bytes);

// A model whose every byte has been checked. It keeps no array in memory, but reads it when asked.
class ModelFile {
 public:
  // A .nbla file, or a program with one at its end. Messages call it `name`.
  ModelFile(const std::string& path, const std::string& name);
  // The memory must outlive this.
  explicit ModelFile(std::string_view memory);

  const ModelGraph& graph() const { return graph_; }
  // Checked again, since the file may have been changed.
  Tensor read_array(int64_t index) const;

 private:
  void open(int64_t size);
  void read(int64_t offset, void* target, int64_t bytes) const;
  template <class Record>
  Record read_record(int64_t offset) const;
  void read_checked(int64_t index, void* target) const;

  std::unique_ptr<io::InputFile> file_;
  std::string_view memory_;
  std::string culprit_;  // begins each message
  ModelGraph graph_;
  std::vector<int64_t> offsets_;  // of each array
};

}  // namespace nbla::model
