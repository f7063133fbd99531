#include "cli/native/config.hpp"

#include "core/host.hpp"
#include "core/random_stream.hpp"
#include "graph/devices.hpp"
#include "utils/network/repeats.hpp"

namespace nbla::native {
namespace {

using namespace utils;

bool declares_any(const proto::NNablaProtoBuf& message, const StoredParameters& parameters) {
  return std::ranges::any_of(message.network(), [&](const proto::Network& network) {
    return std::ranges::any_of(network.variable(), [&](const proto::Variable& variable) {
      return variable.type() == "Parameter" && parameters.find(variable.name());
    });
  });
}

// That of --context, or else the file's own. Where there is no GPU, the CPU stands in.
Context context_of(const proto::Context& saved, const std::optional<std::string>& wanted) {
  const std::string backend =
      !saved.backends().empty() ? saved.backends(0) : saved.backend().substr(saved.backend().rfind('|') + 1);
  const std::string given = wanted.value_or(backend), device = given.substr(0, given.find(':'));
  const bool is_gpu = device == "cuda" || device == "cudnn";
  NBLA_REQUIRE(!wanted || is_gpu || device == "cpu", "--context must be cpu or cudnn[:DEVICE], got '{}'",
               *wanted);
  const std::string precision = !wanted && backend.ends_with(":half") ? ":half" : ":float";
  // A file's own context is a wish, so its device need not be there.
  if (is_gpu && (wanted || graph::gpu_count() > 0)) {
    const bool is_numbered = wanted && given.size() > device.size();
    const Context on_gpu({device + precision}, "", is_numbered ? given.substr(device.size() + 1) : "0");
    if (graph::uses_gpu(on_gpu)) return on_gpu;
  } else if (is_gpu) {
    core::warn(core::format("there is no GPU for the context '{}', so the CPU is used", device));
  }
  return Context({"cpu" + precision});
}

}  // namespace

ModelContent read_config(const Flags& flags) {
  const std::string config = flags.required("config");
  ModelContent model = ModelContent::from_file(config);
  expand_loops(model.message);
  if (const auto param = flags.text("param")) {
    const ModelContent extra = ModelContent::from_file(*param);
    NBLA_REQUIRE(declares_any(model.message, extra.parameters), "'{}' holds none of the parameters of '{}'",
                 *param, config);
    model.parameters.update(extra.parameters);
    model.states = extra.states;
  }
  return model;
}

Project activate(ModelContent model, const Flags& flags, uint32_t seed) {
  Project project(context_of(model.message.global_config().default_context(), flags.text("context")), seed);
  project.add(std::move(model), flags.required("config"));
  project.weights();
  core::shared_random_stream() = core::RandomStream(seed);
  return project;
}

}  // namespace nbla::native
