#include "utils/sections/project.hpp"

#include <filesystem>

#include "utils/files/text.hpp"

namespace nbla::utils {

namespace fs = std::filesystem;

Project::Project(const Context& context, uint32_t seed)
    : context_(std::make_shared<Context>(context)), seed_(seed), weights_(seed) {}

void Project::add(ModelContent model, const std::string& path) {
  Named<std::shared_ptr<const CheckedNetwork>> networks;
  for (const proto::Network& network : model.message.network()) {
    const std::string culprit = "network '" + network.name() + (path.empty() ? "'" : "' of '" + path + "'");
    networks[network.name()] =
        about(culprit, [&] { return std::make_shared<const CheckedNetwork>(network); });
  }
  networks_.update(networks);
  weights_.load(std::exchange(model.parameters, {}));
  model_.merge(model);
  if (!path.empty()) folders_.push_back(fs::absolute(path).parent_path());
}

std::string Project::locate(const std::string& name) const {
  std::error_code ignored;
  if (fs::exists(name, ignored)) return name;
  const std::string usual = replaced(name, "\\", "/");
  if (fs::exists(usual, ignored)) return usual;
  for (const std::string& folder : folders_) {
    if (const fs::path beside = fs::path(folder) / usual; fs::exists(beside, ignored)) return beside;
  }
  return usual;
}

std::shared_ptr<NetworkGraph> Project::graph(const std::string& network) {
  return std::make_shared<NetworkGraph>(networks_.at(network, "network"), weights_, context_);
}

const Weights& Project::weights() {
  for (const auto& [name, network] : networks_) weights_.provide(network->message);
  return weights_;
}

}  // namespace nbla::utils
