// Opens and runs .nbla files. An input is a whole file, or just a table: that gets arrays and right checksums
// here, so that its faults reach the ops and the planner.
#include "core/copy.hpp"
#include "core/isa.hpp"
#include "formats/nbla_table.hpp"
#include "io/checksum.hpp"
#include "io/npy.hpp"
#include "nbla_mutator.hpp"
#include "runtime/session.hpp"

namespace nbla::fuzz {
namespace {

constexpr int64_t most_elements = 1 << 14, most_working_bytes = 1 << 20;

// Tame values are valid as indices, masks and weights.
Tensor filled(const TensorType& type, bool is_tame) {
  constexpr double wild[] = {0, 1, -1, 2.5, NAN, 3e9, -INFINITY, 7, -1e30};
  type.shape.validate();
  NBLA_REQUIRE(type.shape.count() <= most_elements, "too large to be quick");
  const Tensor values = Tensor::empty(Layout::dense(type.shape), DType::float64);
  for (int64_t i = 0; i < type.shape.count(); ++i)
    values.data<double>()[i] = is_tame ? i % 3 != 1 : wild[i % std::size(wild)];
  return values.as(type.dtype);
}

std::string file_around(std::string_view table, bool is_tame) {
  const ModelGraph graph = decode_table(table, format_version);
  std::vector<Tensor> arrays;
  for (const StoredArray& stored : graph.arrays) arrays.push_back(filled(stored.type, is_tame));
  const FileContents contents = encode(graph, arrays);
  std::string file = contents.head;
  for (const Tensor& array : contents.arrays) {
    file.append(-std::ssize(file) & (array_alignment - 1), 0);
    file += io::bytes_of(array);
  }
  return file;
}

void run(std::string_view file, bool is_tame) {
  Session session(file.data(), file.size());
  const Sizes sizes = session.graph().example_sizes();
  std::vector<Tensor> inputs;
  for (const Port& port : session.graph().inputs)
    inputs.push_back(filled({port.shape_at(sizes), port.dtype}, is_tame));
  if (session.memory_for(sizes).working > most_working_bytes) return;
  for (const View& result : session.run(std::vector<View>(inputs.begin(), inputs.end())))
    io::checksum(io::bytes_of(result));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes = as_bytes(data, size);
  const uint64_t choices = io::checksum(bytes);
  const bool is_tame = choices % 4 != 0;
  const std::vector<std::string> isas = core::supported_isa_names();
  core::select_isa(isas[choices / 4 % isas.size()]);
  try {
    bytes.find("NBLA") == bytes.npos ? run(file_around(bytes, is_tame), is_tame) : run(bytes, is_tame);
  } catch (const Exception&) {
  } catch (const std::bad_alloc&) {
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  Dice dice(seed);
  if (dice.one_in(16)) return LLVMFuzzerMutate(data, size, room);
  try {
    ModelGraph graph = decode_table(as_bytes(data, size), format_version);
    ModelMutator(graph, dice).mutate();
    return hand_over(encode_table(graph), data, size, room);
  } catch (const Exception&) {
    return LLVMFuzzerMutate(data, size, room);
  }
}

}  // namespace nbla::fuzz
