#include "utils/network/weights.hpp"

#include "core/missing_values.hpp"

namespace nbla::utils {
namespace {

using namespace core;

// How many values the initializers of one network may make.
constexpr int64_t max_initialized = 1 << 30;

}  // namespace

Tensor draw(const model::Distribution& distribution, const Shape& shape, NumpyRandom& random) {
  const std::string& law = distribution.law;
  const double scale = distribution.scale;
  if (law == "Normal") return tabulate(shape, [&](int64_t) { return random.normal() * scale; });
  if (law == "Uniform") return tabulate(shape, [&](int64_t) { return random.uniform(-1, 1) * scale; });
  if (law == "Range") return tabulate(shape, [&](int64_t i) { return i * scale; });
  return tabulate(shape, [&](int64_t) { return scale; });
}

VariablePtr slot_with(const Tensor& values) {
  const auto slot = std::make_shared<Variable>(values.shape);
  slot->data()->assign(values);
  return slot;
}

std::string Weights::canonical(const std::string& name) {
  std::string result;
  for (const char letter : name) {
    if (letter != '/' || !(result.empty() || result.ends_with('/'))) result += letter;
  }
  return result;
}

void Weights::load(const StoredParameters& stored) {
  for (const auto& [name, loaded] : stored) {
    Parameter& parameter = all_[canonical(name)];
    if (parameter.slot && parameter.slot->shape() == loaded.values.shape) {
      parameter.slot->data()->assign(loaded.values);
    } else {
      parameter.slot = slot_with(loaded.values);
    }
    parameter.need_grad = loaded.need_grad;
  }
}

void Weights::provide(const proto::Network& network) {
  about("network '" + network.name() + "'", [&] { initialize(missing_from(network)); });
}

std::vector<const proto::Variable*> Weights::missing_from(const proto::Network& network) const {
  std::vector<const proto::Variable*> missing;
  int64_t count = 0;
  for (const proto::Variable& declared : network.variable()) {
    if (declared.type() != "Parameter") continue;
    const Shape shape = shape_of(declared.shape());
    about("parameter '" + declared.name() + "'", [&] { shape.validate(); });
    if (const Parameter* found = all_.find(canonical(declared.name()))) {
      NBLA_REQUIRE(found->slot->shape() == shape,
                   "parameter '{}' is declared with shape {}, but its values have shape {}", declared.name(),
                   shape, found->slot->shape());
      continue;
    }
    missing.push_back(&declared);
    count += shape.count();
    NBLA_REQUIRE(count <= max_initialized, "its initializers would make more than the limit of {} values",
                 max_initialized);
  }
  return missing;
}

void Weights::initialize(const std::vector<const proto::Variable*>& missing) {
  for (const proto::Variable* declared : missing) {
    const auto slot = std::make_shared<Variable>(shape_of(declared->shape()));
    const proto::Initializer& initializer = declared->initializer();
    if (initializer.type().empty()) {  // A file that is added later may have its values.
      mark_missing(
          *slot->data()->buffer(),
          core::format("the parameter '{}' has neither values nor an initializer; load its values first",
                       declared->name()));
    } else {
      const model::Distribution distribution = model::initializer_distribution(
          declared->name(), slot->shape(), initializer.type(), initializer.multiplier());
      slot->data()->assign(draw(distribution, slot->shape(), random_));
    }
    all_[canonical(declared->name())] = {slot, true};
  }
}

StoredParameters Weights::stored() const {
  StoredParameters stored;
  for (const auto& [name, parameter] : all_)
    stored[name] = {parameter.slot->data()->read(), parameter.need_grad};
  return stored;
}

}  // namespace nbla::utils
