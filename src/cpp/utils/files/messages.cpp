#include "utils/files/messages.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <map>

#include "utils/files/text.hpp"

namespace nbla::utils {
namespace {

using namespace core;
namespace protobuf = google::protobuf;

constexpr int64_t max_message_bytes = INT32_MAX;  // protobuf's own limit
constexpr int max_rank = 32;

// A binary file starts with its own size, in a field that other readers skip: number 2^29 - 1, of 8 bytes.
constexpr std::string_view size_tag = "\xf9\xff\xff\xff\x0f";
constexpr size_t header_bytes = size_tag.size() + sizeof(uint64_t);

struct FirstError : protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION < 4022000
  void AddError(int line, int, const std::string& cause) override {
#else
  void RecordError(int line, int, absl::string_view cause) override {
#endif
    if (text.empty()) text = core::format("line {}: {}", line + 1, std::string(cause.substr(0, 300)));
  }

  std::string text;
};

bool is_empty(const Message& message) {
  std::vector<const protobuf::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields.empty();
}

void check_size(std::string_view bytes) {
  NBLA_REQUIRE(!bytes.empty(), "the file is empty");
  NBLA_REQUIRE(std::ssize(bytes) <= max_message_bytes, "it is larger than the 2 GiB that protobuf can read");
}

// The values of a message with the fields `shape` and `data`.
template <class Array>
Tensor values_of(const Array& array, const std::string& name) {
  const Shape shape = shape_of(array.shape());
  NBLA_REQUIRE(shape.ndim() <= max_rank, "'{}' has {} axes, and the limit is {}", name, shape.ndim(),
               max_rank);
  about("'" + name + "'", [&] { shape.validate(); });
  NBLA_REQUIRE(shape.count() == array.data_size(), "'{}' has shape {}, but {} values", name, shape,
               array.data_size());
  const Tensor values = Tensor::empty(Layout::dense(shape), DType::float32);
  std::ranges::copy(array.data(), values.data());
  return values;
}

bool survives_as_float(const Tensor& values, const Tensor& floats) {
  const Tensor before = values.contiguous(), after = floats.as(values.dtype).contiguous();
  return std::equal(before.bytes(), before.bytes() + values.shape.count() * size_of(values.dtype),
                    after.bytes());
}

}  // namespace

void read_binary(std::string_view bytes, Message& message) {
  check_size(bytes);
  if (bytes.starts_with(size_tag) && bytes.size() >= header_bytes) {
    uint64_t whole;
    protobuf::io::CodedInputStream::ReadLittleEndian64FromArray(
        reinterpret_cast<const uint8_t*>(bytes.data()) + size_tag.size(), &whole);
    NBLA_REQUIRE(bytes.size() >= whole, "it is cut short: it has {} of its {} bytes", bytes.size(), whole);
    bytes.remove_prefix(header_bytes);
  }
#if GOOGLE_PROTOBUF_VERSION < 4022000
  const protobuf::LogSilencer silence;
#endif
  NBLA_REQUIRE(message.ParseFromArray(bytes.data(), bytes.size()),
               "it is cut short, damaged or not a protobuf file");
  NBLA_REQUIRE(!is_empty(message), "it holds no field of the message {}",
               std::string(message.GetDescriptor()->name()));
}

void read_text(std::string_view bytes, Message& message) {
  std::string text = decode(bytes).text;
  if (text.find('\r') != text.npos) text = replaced(replaced(text, "\r\n", "\n"), "\r", "\n");
  check_size(text);
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  // The tokenizer goes on after some of its errors, and the parser may then report success.
  const bool parsed = parser.MergeFromString(text, &message);
  NBLA_REQUIRE(parsed && error.text.empty(), "{}", replaced(error.text, "nbla.proto.", ""));
  NBLA_REQUIRE(!is_empty(message), "the file is empty");
}

std::string as_binary(const Message& message) {
  const uint64_t whole = header_bytes + message.ByteSizeLong();
  NBLA_REQUIRE(whole <= max_message_bytes, "a protobuf file holds at most 2 GiB; use .h5");
  uint8_t size[sizeof whole];
  protobuf::io::CodedOutputStream::WriteLittleEndian64ToArray(whole, size);
  std::string bytes = std::string(size_tag).append(std::begin(size), std::end(size));
  NBLA_REQUIRE(message.AppendToString(&bytes), "it cannot be written as protobuf");
  return bytes;
}

std::string as_text(const Message& message) {
  std::string text;
  NBLA_REQUIRE(protobuf::TextFormat::PrintToString(message, &text), "it cannot be written as text");
  return text;
}

StoredParameter parameter_of(const proto::Parameter& entry) {
  NBLA_REQUIRE(!entry.variable_name().empty(), "a parameter has no variable_name");
  return {values_of(entry, entry.variable_name()), entry.need_grad()};
}

void add_parameters(const StoredParameters& parameters, proto::NNablaProtoBuf& message) {
  int64_t count = 0;
  for (const auto& [name, parameter] : parameters) count += parameter.values.shape.count();
  NBLA_REQUIRE(4 * count <= max_message_bytes,
               "a protobuf file holds at most 2 GiB, but there are {} values; use .h5", count);
  for (const auto& [name, parameter] : parameters) {
    const Tensor floats = parameter.values.as(DType::float32).contiguous();
    NBLA_REQUIRE(is_floating(parameter.values.dtype) || survives_as_float(parameter.values, floats),
                 "'{}' holds integers that protobuf's 32-bit floats would round; use .h5", name);
    proto::Parameter& entry = *message.add_parameter();
    entry.set_variable_name(name);
    entry.set_need_grad(parameter.need_grad);
    entry.mutable_shape()->mutable_dim()->Add(floats.shape.begin(), floats.shape.end());
    entry.mutable_data()->Add(floats.data(), floats.data() + floats.shape.count());
  }
}

StoredStates states_of(const proto::Solver& solver) {
  std::map<std::string, const proto::SolverState*> sorted;
  for (const auto& entry : solver.states()) sorted[entry.first] = &entry.second;
  StoredStates states;
  for (const auto& [name, state] : sorted) {
    states[name].t = state->t();
    for (const auto& array : state->state_parameter())
      states[name].arrays[array.first] = values_of(array.second, name + "/" + array.first);
  }
  return states;
}

}  // namespace nbla::utils
