#include "utils/sections/section.hpp"

namespace nbla::utils {
namespace {

using namespace core;

// Whether reshaping is all that is needed: a sample is flat on one side, or only axes of 1 differ.
bool is_same_layout(const Shape& found, const Shape& wanted) {
  if (found.empty() || wanted.empty() || found[0] != wanted[0] || found.count() != wanted.count())
    return false;
  const auto long_axes = [](const Shape& shape) {
    std::vector<int64_t> sizes(shape.begin() + 1, shape.end());
    std::erase(sizes, 1);
    return sizes;
  };
  const std::vector<int64_t> ours = long_axes(found), theirs = long_axes(wanted);
  return std::min(ours.size(), theirs.size()) <= 1 || ours == theirs;
}

Tensor draw(const proto::GeneratorVariable& generator, const Shape& shape, NumpyRandom& random) {
  const std::string& type = generator.type();
  const double scale = generator.multiplier();
  if (type == "Normal") return tabulate(shape, [&](int64_t) { return random.normal() * scale; });
  if (type == "Uniform") return tabulate(shape, [&](int64_t) { return random.uniform(-scale, scale); });
  if (type == "Range") return tabulate(shape, [&](int64_t i) { return i * scale; });
  if (type == "Constant") return tabulate(shape, [&](int64_t) { return scale; });
  fail_to_find("type of generator", type, {"Normal", "Uniform", "Range", "Constant"});
}

}  // namespace

void Section::find_sources(const Entries<proto::DataVariable>& fed,
                           const Entries<proto::GeneratorVariable>& generated) {
  NBLA_REQUIRE(!results_.empty(), "it names no variable to compute");
  const Draft& draft = graph_->draft();
  needed_ = draft.behind(results_);
  has_source_.resize(needed_.size());
  const auto is_needed_source = [&](const std::string& name) {
    const int variable = draft.find(name), parent = draft.parent(variable);
    if (!needed_[variable]) return false;
    NBLA_REQUIRE(parent == Draft::none, "'{}' is computed by '{}', so it cannot be fed", name,
                 draft.message().function(parent).name());
    has_source_[variable] = true;
    return true;
  };
  for (const proto::DataVariable& entry : fed) {
    if (is_needed_source(entry.variable_name())) fed_.push_back(entry);
  }
  for (const proto::GeneratorVariable& entry : generated) {
    if (!is_needed_source(entry.variable_name())) continue;
    draw(entry, {0}, *random_);  // checks the type
    generators_.push_back({entry});
  }
}

void Section::require_sources() const {
  const Draft& draft = graph_->draft();
  for (int i = 0; i < std::ssize(needed_); ++i) {
    NBLA_REQUIRE(!needed_[i] || has_source_[i] || draft.is_parameter(i) || draft.parent(i) != Draft::none,
                 "{}: the input '{}' needs a data_variable or a generator_variable", title_,
                 draft.message().variable(i).name());
  }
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
    const Shape& shape = variable->shape();
    NBLA_REQUIRE(values->shape == shape || is_same_layout(values->shape, shape),
                 "{}: the input '{}' has shape {}, but a batch of '{}' has shape {}", title_,
                 variable->name(), shape, column, values->shape);
    variable->variable()->data()->assign(values->reshaped(shape));
  }
}

void Section::generate() {
  for (Generator& generator : generators_) {
    const std::string& name = generator.message.variable_name();
    if (graph_->is_replaced(name)) continue;
    NdArray& data = *graph_->variable(name)->variable()->data();
    const SyncedArrayPtr& array = data.buffer();
    const bool is_new = array != generator.array.lock();
    const bool is_parameter = graph_->draft().is_parameter(graph_->draft().find(name));
    if (!is_parameter && array->written_at() != (is_new ? 0 : generator.drawn_at)) continue;
    data.assign(draw(generator.message, data.shape(), *random_));
    generator.array = array;
    generator.drawn_at = array->written_at();
  }
}

}  // namespace nbla::utils
