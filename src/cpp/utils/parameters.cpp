#include "nbla_utils/parameters.hpp"

#include <algorithm>

#include "core/host.hpp"
#include "utils/files/model.hpp"
#include "utils/network/weights.hpp"

namespace nbla::utils {
namespace {

bool declares_parameters(const proto::Network& network) {
  return std::ranges::count(network.variable(), std::string("Parameter"), &proto::Variable::type) > 0;
}

bool load(ParameterDirectory& directory, const ModelContent& model, const std::string& source) {
  const StoredParameters& stored = model.parameters;
  if (stored.empty()) {
    const bool expects_some =
        !directory.variables().empty() || std::ranges::any_of(model.message.network(), declares_parameters);
    NBLA_REQUIRE(!expects_some, "{} holds no parameters", source);
    core::warn(source + " holds no parameters");
  }
  for (const auto& [name, parameter] : stored) {
    const CgVariablePtr existing = directory.get_parameter(Weights::canonical(name));
    NBLA_REQUIRE(!existing || existing->shape() == parameter.values.shape,
                 "cannot load {}: parameter '{}' has shape {} in the file, but {} in the model", source, name,
                 parameter.values.shape, existing->shape());
  }
  for (const auto& [name, parameter] : stored) {
    const auto fresh = std::make_shared<CgVariable>(std::make_shared<Variable>(parameter.values.shape));
    const CgVariablePtr variable = directory.get_parameter_or_create(Weights::canonical(name), fresh);
    variable->variable()->data()->assign(parameter.values);
    variable->set_need_grad(parameter.need_grad);
  }
  return true;
}

ModelContent model_of(const ParameterDirectory& directory) {
  ModelContent model;
  for (const auto& [name, variable] : directory.variables())
    model.parameters[name] = {variable->variable()->data()->read(), variable->need_grad()};
  return model;
}

bool copy_out(const std::string& bytes, void* buffer, unsigned int& size) {
  const size_t room = buffer ? size : UINT_MAX;
  NBLA_REQUIRE(bytes.size() <= room, "the parameters take {} bytes, but there is room for {}", bytes.size(),
               room);
  size = bytes.size();
  if (buffer) bytes.copy(static_cast<char*>(buffer), size);
  return true;
}

}  // namespace

bool load_parameters(ParameterDirectory parameters, const std::string& filename) {
  return load(parameters, ModelContent::from_file(filename), "'" + filename + "'");
}

bool load_parameters_h5(ParameterDirectory parameters, const void* buffer, size_t size) {
  return load(parameters, ModelContent::from_memory(buffer, size), "the buffer");
}

bool load_parameters_pb(ParameterDirectory parameters, const void* buffer, size_t size) {
  return load_parameters_h5(parameters, buffer, size);  // The bytes tell their format.
}

bool save_parameters(ParameterDirectory parameters, const std::string& filename) {
  model_of(parameters).save(filename);
  return true;
}

bool save_parameters_h5(ParameterDirectory parameters, void* buffer, unsigned int& size) {
  return copy_out(model_of(parameters).encoded(".h5"), buffer, size);
}

bool save_parameters_pb(ParameterDirectory parameters, void* buffer, unsigned int& size) {
  return copy_out(model_of(parameters).encoded(".protobuf"), buffer, size);
}

}  // namespace nbla::utils
