#include "nbla_utils/nnp.hpp"

#include <mutex>

#include "utils/files/text.hpp"
#include "utils/sections/prediction.hpp"
#include "utils/sections/training.hpp"

namespace nbla::utils::nnp {
namespace {

// Like the random functions, generator variables differ from run to run unless the program sets their seed.
template <class SectionMessage>
RandomPtr random_for(const SectionMessage& section) {
  if (section.generator_variable().empty()) return nullptr;
  const auto [seed, draw] = core::shared_random_stream().next();
  const uint32_t key[] = {uint32_t(seed), uint32_t(seed >> 32), uint32_t(draw), uint32_t(draw >> 32)};
  return std::make_shared<core::NumpyRandom>(key);
}

std::string first_of(const Entries<std::string>& names) { return names.empty() ? "" : names[0]; }

}  // namespace

std::string Network::name() const { return graph_->network().message.name(); }
int Network::batch_size() const { return graph_->batch_size(); }
void Network::set_batch_size(int batch_size) { graph_->set_batch_size(batch_size); }

void Network::replace_variable(const std::string& name, CgVariablePtr variable) {
  graph_->replace(name, std::move(variable));
}

CgVariablePtr Network::get_variable(const std::string& name) {
  const CgVariablePtr& variable = graph_->variable(name);
  if (variable->parent()) variable->set_persistent(true);
  return variable;
}

std::string Executor::name() const { return section_->name(); }
std::string Executor::network_name() const { return section_->message().network_name(); }
std::shared_ptr<Network> Executor::get_network() { return std::make_shared<Network>(section_->graph()); }
int Executor::batch_size() const { return section_->graph()->batch_size(); }
void Executor::set_batch_size(int batch_size) { section_->graph()->set_batch_size(batch_size); }
void Executor::execute() { section_->execute(); }

std::vector<Executor::DataVariable> Executor::get_data_variables() {
  std::vector<DataVariable> inputs;
  for (const proto::DataVariable& entry : section_->message().data_variable()) {
    const std::string& name = entry.variable_name();
    inputs.push_back({name, entry.data_name(), section_->graph()->variable(name)});
  }
  return inputs;
}

std::vector<Executor::OutputVariable> Executor::get_output_variables() {
  std::vector<OutputVariable> outputs;
  for (const proto::OutputVariable& entry : section_->message().output_variable()) {
    outputs.push_back(
        {entry.variable_name(), entry.type(), entry.data_name(), section_->output(outputs.size())});
  }
  return outputs;
}

std::string Optimizer::name() const { return section_->name(); }
std::string Optimizer::network_name() const { return section_->message().network_name(); }
std::string Optimizer::dataset_name() const { return first_of(section_->message().dataset_name()); }
std::shared_ptr<Network> Optimizer::get_network() { return std::make_shared<Network>(section_->graph()); }
int Optimizer::update_interval() const { return section_->update_interval(); }

float Optimizer::update(int iter) {
  NBLA_REQUIRE(iter >= 0, "update: iter counts from 0, got {}", iter);
  Drawn drawn;
  return section_->is_active(iter) ? section_->step(iter, drawn) : 0;
}

std::string Monitor::name() const { return section_->name(); }
std::string Monitor::network_name() const { return section_->message().network_name(); }
std::string Monitor::dataset_name() const { return first_of(section_->message().dataset_name()); }
std::shared_ptr<Network> Monitor::get_network() { return std::make_shared<Network>(section_->graph()); }
float Monitor::monitor_epoch() { return section_->measure(); }

struct Nnp::Content {
  explicit Content(const Context& context) : project(context) {}

  template <class Use>
  auto locked(const Use& use) {
    const std::lock_guard lock(mutex);
    return use(project);
  }

  std::mutex mutex;
  Project project;
};

Nnp::Nnp(const Context& context) : content_(std::make_shared<Content>(context)) {}

bool Nnp::add(const std::string& filename) {
  ModelContent model = ModelContent::from_file(filename);
  content_->locked([&](Project& project) { project.add(std::move(model), filename); });
  return true;
}

bool Nnp::add(const void* buffer, size_t size) {
  ModelContent model = ModelContent::from_memory(buffer, size);
  content_->locked([&](Project& project) { project.add(std::move(model)); });
  return true;
}

std::vector<std::string> Nnp::get_network_names() const {
  return content_->locked([](Project& project) { return names_of(project.message().network()); });
}

std::vector<std::string> Nnp::get_executor_names() const {
  return content_->locked([](Project& project) { return names_of(project.message().executor()); });
}

std::vector<std::string> Nnp::get_optimizer_names() const {
  return content_->locked([](Project& project) { return names_of(project.message().optimizer()); });
}

std::vector<std::string> Nnp::get_monitor_names() const {
  return content_->locked([](Project& project) { return names_of(project.message().monitor()); });
}

std::shared_ptr<Network> Nnp::get_network(const std::string& name) {
  return std::make_shared<Network>(content_->locked([&](Project& project) { return project.graph(name); }));
}

std::shared_ptr<Executor> Nnp::get_executor(const std::string& name) {
  return std::make_shared<Executor>(content_->locked([&](Project& project) {
    const proto::Executor& section = named(project.message().executor(), name, "executor");
    return std::make_shared<Prediction>(project, section, random_for(section));
  }));
}

std::shared_ptr<Optimizer> Nnp::get_optimizer(const std::string& name) {
  return std::make_shared<Optimizer>(content_->locked([&](Project& project) {
    const proto::Optimizer& section = named(project.message().optimizer(), name, "optimizer");
    Datasets datasets;
    return std::make_shared<Optimization>(project, section, random_for(section), datasets);
  }));
}

std::shared_ptr<Monitor> Nnp::get_monitor(const std::string& name) {
  return std::make_shared<Monitor>(content_->locked([&](Project& project) {
    const proto::Monitor& section = named(project.message().monitor(), name, "monitor");
    Datasets datasets;
    return std::make_shared<Monitoring>(project, section, random_for(section), datasets);
  }));
}

std::shared_ptr<TrainingConfig> Nnp::get_training_config() const {
  return content_->locked([](Project& project) {
    const proto::TrainingConfig& config = project.message().training_config();
    return std::make_shared<TrainingConfig>(config.max_epoch(), config.iter_per_epoch(), config.save_best());
  });
}

std::vector<std::pair<std::string, VariablePtr>> Nnp::get_parameters() {
  return content_->locked([](Project& project) {
    std::vector<std::pair<std::string, VariablePtr>> parameters;
    for (const auto& [name, parameter] : project.weights().all())
      parameters.emplace_back(name, parameter.slot);
    return parameters;
  });
}

bool Nnp::save_parameters(const std::string& filename) {
  ModelContent model = content_->locked([](Project& project) { return project.snapshot(); });
  if (suffix_of(filename) != ".nnp") model.message.Clear();
  model.save(filename);
  return true;
}

}  // namespace nbla::utils::nnp
