#include "utils/sections/section.hpp"

#include <unordered_set>

namespace nbla::utils {

using namespace core;

void Section::find_sources(const Entries<proto::DataVariable>& fed,
                           const Entries<proto::GeneratorVariable>& generated) {
  sources_ = variable_names(fed);
  for (const proto::GeneratorVariable& entry : generated) sources_.push_back(entry.variable_name());
  needed_ = graph_->network().topology.needed_by_section(results_, sources_);
  const std::unordered_set<std::string> needed(needed_.begin(), needed_.end());
  for (const proto::DataVariable& entry : fed) {
    if (needed.contains(entry.variable_name())) fed_.push_back(entry);
  }
  for (const proto::GeneratorVariable& entry : generated) {
    if (needed.contains(entry.variable_name()))
      generators_.push_back(
          {entry.variable_name(), model::generator_distribution(entry.type(), entry.multiplier())});
  }
}

void Section::require_sources() const {
  about(title_, [&] { graph_->network().topology.require_sources(needed_, sources_); });
}

std::vector<std::pair<std::string, CgVariablePtr>> Section::inputs() const {
  std::vector<std::pair<std::string, CgVariablePtr>> inputs;
  for (const proto::DataVariable& entry : fed_) {
    const std::string& name = entry.variable_name();
    inputs.emplace_back(entry.data_name().empty() ? name : entry.data_name(), graph_->variable(name));
  }
  return inputs;
}

graph::Variables Section::results() const {
  graph::Variables results;
  for (const std::string& name : results_) results.push_back(graph_->variable(name));
  return results;
}

void Section::feed(const Batch& batch) const {
  for (const auto& [column, variable] : inputs()) {
    const Tensor* values = batch.find(column);
    NBLA_REQUIRE(values, "{} reads '{}', but the data has only {}", title_, column, listed(batch.names()));
    const std::string &input = variable->name(), &data = column;
    const Shape& shape = variable->shape();
    about(title_, [&] { model::require_batch_fits(input, shape, data, values->shape); });
    variable->variable()->data()->assign(values->reshaped(shape));
  }
}

void Section::generate() {
  for (Generator& generator : generators_) {
    const std::string& name = generator.variable;
    if (graph_->is_replaced(name)) continue;
    NdArray& data = *graph_->variable(name)->variable()->data();
    const SyncedArrayPtr& array = data.buffer();
    const bool is_new = array != generator.array.lock();
    const bool is_parameter = graph_->network().variable(name).type() == "Parameter";
    if (!is_parameter && array->written_at() != (is_new ? 0 : generator.drawn_at)) continue;
    data.assign(draw(generator.distribution, data.shape(), *random_));
    generator.array = array;
    generator.drawn_at = array->written_at();
  }
}

}  // namespace nbla::utils
