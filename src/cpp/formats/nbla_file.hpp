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

// A model whose every byte has been checked. Its large arrays are spilled, so they take no memory until they
// are read, and the file may then be changed. An array that cannot be spilled is read from the file when
// asked for.
class ModelFile {
 public:
  // A .nbla file, or a program with one at its end. Messages call it `name`.
  ModelFile(const std::string& path, const std::string& name);
  // The arrays are copied, so the memory is not needed afterwards.
  explicit ModelFile(std::string_view memory);

  const ModelGraph& graph() const { return graph_; }
  // What has to be read from the file is checked again, since that may have been changed.
  Tensor read_array(int64_t index) const;

 private:
  void open(int64_t size);
  void read(int64_t offset, void* target, int64_t bytes) const;
  template <class Record>
  Record read_record(int64_t offset) const;
  void check_array(int64_t index, const Tensor& array) const;
  Tensor read_checked(int64_t index) const;
  Tensor spilled_copy(int64_t index) const;
  Tensor check_and_keep(int64_t index) const;

  std::unique_ptr<io::InputFile> file_;
  std::string_view memory_;
  std::string culprit_;  // begins each message
  ModelGraph graph_;
  bool is_own_program_ = false;
  std::vector<int64_t> offsets_;  // of each array
  std::vector<Tensor> kept_;      // of each array; null if it is read when asked for
};

}  // namespace nbla::model
