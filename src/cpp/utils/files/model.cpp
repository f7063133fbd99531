#include "utils/files/model.hpp"

#include "io/file.hpp"
#include "utils/files/archive.hpp"
#include "utils/files/bytes.hpp"
#include "utils/files/h5.hpp"
#include "utils/files/text.hpp"

namespace nbla::utils {
namespace {

constexpr const char* version = "0.1";

bool is_format(const std::string& suffix) {
  constexpr std::string_view known[] = {".nnp", ".nntxt", ".prototxt", ".protobuf", ".h5"};
  NBLA_REQUIRE(suffix != ".safetensors",
               "only Python reads and writes .safetensors; nbla convert makes an .h5");
  return std::ranges::count(known, suffix) > 0;
}

std::string format_of(const std::string& path) {
  const std::string suffix = suffix_of(path);
  NBLA_REQUIRE(suffix != ".onnx", "only Python reads and writes .onnx; nbla convert makes an .nnp");
  NBLA_REQUIRE(is_format(suffix), "the suffix must be one of .nnp, .nntxt, .prototxt, .protobuf, .h5");
  return suffix;
}

// A binary message has a control character among its first bytes: the tag or the length of its first field,
// or of the field within that. So may UTF-16, after its byte-order mark.
bool looks_binary(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return false;
  return std::ranges::any_of(bytes.substr(0, 16), [](unsigned char byte) {
    return byte != 0 && byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r';
  });
}

std::string h5_states_name(const proto::Optimizer& optimizer) {
  return optimizer.name() + "_" + optimizer.solver().type() + "_optimizer.h5.optimizer";
}

template <class Entry>
void keep_last_namesakes(Entries<Entry>& entries) {
  std::unordered_map<std::string, const Entry*> last;
  for (const Entry& entry : entries) last[entry.name()] = &entry;
  retain(entries, [&](const Entry& entry) { return last[entry.name()] == &entry; });
}

void keep_last_namesakes(proto::NNablaProtoBuf& message) {
  keep_last_namesakes(*message.mutable_network());
  keep_last_namesakes(*message.mutable_dataset());
  keep_last_namesakes(*message.mutable_optimizer());
  keep_last_namesakes(*message.mutable_monitor());
  keep_last_namesakes(*message.mutable_executor());
}

// In any format but .nnp.
ModelContent read_part(std::string_view bytes, const std::string& suffix) {
  ModelContent model;
  if (suffix == ".h5") {
    model.parameters = h5::read_parameters(bytes);
    return model;
  }
  (suffix == ".protobuf" ? read_binary : read_text)(bytes, model.message);
  Entries<proto::Parameter> parameters;
  parameters.Swap(model.message.mutable_parameter());
  for (proto::Parameter& entry : parameters) {
    model.parameters[entry.variable_name()] = parameter_of(entry);
    proto::Parameter().Swap(&entry);  // This frees the values, so that they are never all held twice.
  }
  for (proto::Optimizer& optimizer : *model.message.mutable_optimizer()) {
    if (optimizer.solver().states().empty()) continue;
    model.states[optimizer.name()] = states_of(optimizer.solver());
    optimizer.mutable_solver()->clear_states();
  }
  keep_last_namesakes(model.message);
  return model;
}

void read_states(const std::string& member, std::string_view bytes, ModelContent& model) {
  if (member.ends_with(".protobuf.optimizer"))
    return model.states.update(read_part(bytes, ".protobuf").states);
  for (const proto::Optimizer& optimizer : model.message.optimizer()) {
    if (("/" + member).ends_with("/" + h5_states_name(optimizer)))
      model.states[optimizer.name()] = h5::read_states(bytes);
  }
}

ModelContent read_nnp(const Archive& archive) {
  ModelContent model;
  bool has_parts = false;
  for (const Archive::Member& member : archive.members()) {
    about("in " + member.name, [&] {
      const std::string suffix = suffix_of(member.name);
      if (suffix == ".json") model.attachments[member.name] = archive.unpack(member);
      if (suffix == ".nnp" || !is_format(suffix)) return;
      model.merge(read_part(archive.unpack(member), suffix));
      has_parts = true;
    });
  }
  NBLA_REQUIRE(has_parts, "the archive holds neither a network nor parameters");
  // States come last, since the optimizers tell whose they are.
  for (const Archive::Member& member : archive.members()) {
    if (suffix_of(member.name) != ".optimizer") continue;
    about("in " + member.name, [&] { read_states(member.name, archive.unpack(member), model); });
  }
  return model;
}

std::string encode_message(proto::NNablaProtoBuf message, const StoredParameters& parameters, bool binary) {
  add_parameters(parameters, message);
  if (message.ByteSizeLong() == 0)
    message.set_version(version);  // An empty file would pass for a damaged one.
  return binary ? as_binary(message) : as_text(message);
}

std::string encode_nnp(const ModelContent& model) {
  Named<std::string> members;
  members["nnp_version.txt"] = std::string(version) + "\n";
  members["network.nntxt"] = encode_message(model.message, {}, false);
  members["parameter.h5"] = h5::write_parameters(model.parameters);
  for (const proto::Optimizer& optimizer : model.message.optimizer()) {
    if (const StoredStates* states = model.states.find(optimizer.name()))
      members[h5_states_name(optimizer)] = h5::write_states(*states);
  }
  members.update(model.attachments);
  return Archive::pack(members);
}

}  // namespace

ModelContent ModelContent::from_file(const std::string& path) {
  const std::string culprit = "cannot load '" + path + "'";
  const std::string suffix = about(culprit, [&] { return format_of(path); });
  // An archive is unpacked from the disk, which saves holding the weights a third time.
  if (const auto size = io::InputFile(path).size(); size && suffix == ".nnp")
    return about(culprit, [&] { return read_nnp(Archive::in_file(path, *size)); });
  const std::string bytes = read_file(path);
  return about(culprit, [&] { return read_part(bytes, suffix); });
}

ModelContent ModelContent::from_memory(const void* buffer, size_t size) {
  NBLA_REQUIRE(buffer || size == 0, "the buffer is null");
  const std::string_view bytes(static_cast<const char*>(buffer), size);
  return about("cannot load the buffer", [&] {
    if (Archive::is_archive(bytes)) return read_nnp(Archive::in_memory(bytes));
    return read_part(bytes, h5::is_h5(bytes) ? ".h5" : looks_binary(bytes) ? ".protobuf" : ".nntxt");
  });
}

void ModelContent::merge(const ModelContent& later) {
  message.MergeFrom(later.message);
  keep_last_namesakes(message);
  parameters.update(later.parameters);
  states.update(later.states);
  attachments.update(later.attachments);
}

std::string ModelContent::encoded(const std::string& suffix) const {
  if (suffix == ".nnp") return encode_nnp(*this);
  if (suffix == ".h5") return h5::write_parameters(parameters);
  return encode_message(message, parameters, suffix == ".protobuf");
}

void ModelContent::save(const std::string& path) const {
  io::write_file(path, {about("cannot save '" + path + "'", [&] { return encoded(format_of(path)); })});
}

}  // namespace nbla::utils
