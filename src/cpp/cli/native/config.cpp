#include "cli/native/config.hpp"

#include "core/host.hpp"
#include "core/random_stream.hpp"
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

// That of --context, or else the file's own. Without a GPU, all that counts is the precision.
Context context_of(const proto::Context& saved, const std::optional<std::string>& wanted) {
  const std::string backend =
      !saved.backends().empty() ? saved.backends(0) : saved.backend().substr(saved.backend().rfind('|') + 1);
  const std::string device = wanted.value_or(backend).substr(0, wanted.value_or(backend).find(':'));
  const bool is_gpu = device == "cuda" || device == "cudnn";
  NBLA_REQUIRE(!wanted || is_gpu || device == "cpu", "--context must be cpu or cudnn[:DEVICE], got '{}'",
               *wanted);
  const std::string_view requirement = std::getenv("NBLA_REQUIRE_GPU") ? std::getenv("NBLA_REQUIRE_GPU") : "";
  NBLA_REQUIRE(!wanted || !is_gpu || requirement.empty() || requirement == "0",
               "a GPU context was asked for and NBLA_REQUIRE_GPU is set, but nbla has no GPU to use");
  if (is_gpu) core::warn(core::format("there is no GPU for the context '{}', so the CPU is used", device));
  Context context;
  if (!wanted && backend.ends_with(":half")) context.backend = {"cpu:half", "cpu:float"};
  return context;
}

}  // namespace

Model read_config(const Flags& flags) {
  const std::string config = flags.required("config");
  Model model = Model::from_file(config);
  expand_loops(model.message);
  if (const auto param = flags.text("param")) {
    const Model extra = Model::from_file(*param);
    NBLA_REQUIRE(declares_any(model.message, extra.parameters), "'{}' holds none of the parameters of '{}'",
                 *param, config);
    model.parameters.update(extra.parameters);
    model.states = extra.states;
  }
  return model;
}

Project activate(Model model, const Flags& flags, uint32_t seed) {
  Project project(context_of(model.message.global_config().default_context(), flags.text("context")), seed);
  project.add(std::move(model), flags.required("config"));
  project.weights();
  core::shared_random_stream() = core::RandomStream(seed);
  return project;
}

}  // namespace nbla::native
