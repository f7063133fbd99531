#include "utils/network/weights.hpp"

#include <cmath>

#include "core/missing_values.hpp"

namespace nbla::utils {
namespace {

using namespace core;

// How many values the initializers of one network may make.
constexpr int64_t max_initialized = 1 << 30;

// Takes the one of `words` that `text` starts with off it.
std::string_view take_word(std::string_view& text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (!text.starts_with(word)) continue;
    text.remove_prefix(word.size());
    return word;
  }
  return {};
}

// The connections into a unit (He), out of it (HeBackward), or both (Glorot).
int64_t fan(std::string_view layer, std::string_view rule, const Shape& shape) {
  const int rank = shape.ndim();
  const int64_t rows = rank ? shape[0] : 1, columns = shape.count(1, rank);
  const int64_t taps = layer == "Convolution" ? shape.count(2, rank) : shape.count(1, rank - 1);
  const int64_t inward = layer == "Affine" ? rows : columns,
                outward = layer == "Affine" ? columns : rows * taps;
  return std::max<int64_t>(1, rule == "Glorot" ? inward + outward : rule == "HeBackward" ? outward : inward);
}

Tensor initial_values(const proto::Variable& declared, NumpyRandom& random) {
  const Shape shape = shape_of(declared.shape());
  const std::string& type = declared.initializer().type();
  double scale = declared.initializer().multiplier();
  if (type == "Constant") return tabulate(shape, [&](int64_t) { return scale; });
  if (type == "Range") return tabulate(shape, [&](int64_t i) { return i * scale; });

  std::string_view rest = type;
  const std::string_view law = take_word(rest, {"Normal", "Uniform"});
  const std::string_view layer = take_word(rest, {"Affine", "Convolution", "CLConv"});
  const std::string_view rule = take_word(rest, {"HeForward", "HeBackward", "He", "Glorot"});
  NBLA_REQUIRE(!law.empty() && layer.empty() == rule.empty() && rest.empty(),
               "parameter '{}' has the unknown initializer '{}'", declared.name(), type);
  const bool is_normal = law == "Normal";
  if (!layer.empty()) scale *= std::sqrt((is_normal ? 2.0 : 6.0) / fan(layer, rule, shape));
  return tabulate(shape,
                  [&](int64_t) { return (is_normal ? random.normal() : random.uniform(-1, 1)) * scale; });
}

}  // namespace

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
    if (declared->initializer().type().empty()) {  // A file that is added later may have its values.
      mark_missing(
          *slot->data()->buffer(),
          core::format("the parameter '{}' has neither values nor an initializer; load its values first",
                       declared->name()));
    } else {
      slot->data()->assign(initial_values(*declared, random_));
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
