#include "model/network/calls.hpp"

#include <optional>

#include "core/names.hpp"
#include "schema/defaults.hpp"
#include "schema/shape.hpp"

namespace nbla::model {
namespace {

using namespace core;
using ops::ArgumentType;

constexpr int64_t batch = -1;              // in a shape
constexpr int64_t to_the_end = INT32_MAX;  // as the stop of a slice
constexpr int64_t absent = -1;             // as the place of an input

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

const schema::Default* find_default(std::string_view type, const ops::ArgumentInfo& field) {
  const auto found = std::ranges::find_if(schema::defaults, [&](const schema::Default& entry) {
    return entry.owner == type && entry.argument == field.name;
  });
  return found == std::end(schema::defaults) ? nullptr : found;
}

// A `shape` argument has -1 for the batch size on one axis of a reshape, and on the first axis elsewhere. Any
// other size is written out for the network's own batch size, and follows the -1 of the function's output.
// Returns the axes that follow the batch size, and leaves their sizes for one sample.
IntList follow_batch_size(NamedArguments& arguments, const Shape& output, int64_t saved) {
  const auto grows = [&](int axis) { return axis < output.ndim() && output[axis] < 0; };
  IntList batch_axes;
  if (arguments.type == "Reshape") {
    IntList& shape = *arguments.find<IntList>("shape");
    const auto is_negative = [](int64_t size) { return size < 0; };
    const int64_t marked = std::ranges::count(shape, batch);
    if (marked > 1) {  // the batch size, and then a size to infer
      shape[batch_axes.emplace_back(std::ranges::find(shape, batch) - shape.begin())] = 1;
    } else if (marked == 0 && std::ranges::count_if(output, is_negative) == 1 &&
               shape.size() == output.ndim()) {
      shape[std::ranges::find_if(output, is_negative) - output.begin()] = -1;
    }
  } else if (is_among(arguments.type, {"Broadcast", "Constant", "Rand", "Randint", "Randn", "RandBinomial",
                                       "RandBeta", "RandGamma"})) {
    IntList& shape = *arguments.find<IntList>("shape");
    for (int axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = shape[axis];
      if (size >= 0 && !(grows(axis) && size > 0 && size % saved == 0)) continue;
      size = size < 0 ? 1 : size / saved;
      batch_axes.push_back(axis);
    }
  } else if (arguments.type == "Slice") {
    const IntList &start = *arguments.find<IntList>("start"), &step = *arguments.find<IntList>("step");
    IntList& stop = *arguments.find<IntList>("stop");
    if (stop.size() != output.ndim()) return {};
    for (int axis = 0; axis < std::min({start.size(), stop.size(), step.size()}); ++axis) {
      // How nnabla 1.39 writes x[:, ...].
      if (grows(axis) && start[axis] == 0 && stop[axis] == saved && step[axis] == 1) stop[axis] = to_the_end;
    }
  }
  return batch_axes;
}

// How many axes a window slides along, for the ops whose defaults depend on that.
std::optional<int> window_rank(const ops::OpInfo& op, const NamedArguments& arguments, const IntList& ranks) {
  if (const IntList* kernel = arguments.find<IntList>("kernel")) return kernel->size();
  // No optional input comes before the weight.
  const int weight =
      std::ranges::find(op.inputs, std::string_view("weight"), &ops::InputInfo::name) - op.inputs.begin();
  if (weight == std::ssize(op.inputs) || weight >= ranks.size()) return std::nullopt;
  return std::max<int>(0, ranks[weight] - (arguments.type.starts_with("Depthwise") ? 1 : 2));
}

// A message cannot tell a zero from a field that was left out, by hand or by a version that lacked it. Texts
// and the arguments named here make no sense when zero or empty, so they then take the function's default.
bool is_never_zero(const ops::ArgumentInfo& field) {
  return field.type == ArgumentType::text ||
         is_among(field.name,
                  {"pad", "stride", "dilation", "output_padding", "group", "multiplier", "divisor", "beta"});
}

bool is_zero(const ops::Argument& value) {
  return std::visit([]<class T>(const T& held) { return held == T(); }, value);
}

void fill_in_defaults(NamedArguments& arguments, std::optional<int> window_rank) {
  for (int i = 0; i < arguments.values.size(); ++i) {
    const ops::ArgumentInfo& field = arguments.fields[i];
    const std::string_view name = field.name;
    ops::Argument& value = arguments.values[i];
    if (!is_never_zero(field) || !is_zero(value)) continue;
    if (!window_rank || field.type != ArgumentType::integers) {
      value = default_argument(arguments.type, field);
    } else if (name == "stride") {
      value = arguments.value_or("kernel", IntList(*window_rank, 1));
    } else {
      value = IntList(*window_rank, name == "dilation");
    }
  }
}

void check_input_count(const ops::OpInfo& op, int with_absent, int listed_count) {
  const auto inputs = op.inputs.first(op.inputs.size() - op.random);  // without the key
  const bool is_variadic = !inputs.empty() && inputs.back().variadic;
  const auto is_required = [](const ops::InputInfo& input) { return !input.optional && !input.variadic; };
  if (listed_count >= std::ranges::count_if(inputs, is_required) &&
      (is_variadic || with_absent <= std::ssize(inputs)))
    return;
  Names names;
  for (const ops::InputInfo& input : inputs) names.push_back(input.name);
  fail(Exception::Kind::value, "{} takes the inputs {}, got {} inputs", op.class_name, listed(names),
       listed_count);
}

// Whether an ImageAugmentation does more than resize.
bool augments_at_random(const NamedArguments& arguments) {
  const auto real = [&](const char* name) { return arguments.value_or(name, 0.0); };
  return real("angle") != 0 || real("distortion") != 0 || real("brightness") != 0 || real("noise") != 0 ||
         arguments.value_or("flip_lr", false) || arguments.value_or("flip_ud", false) ||
         real("aspect_ratio") != 1 || real("contrast") != 1 || real("min_scale") != real("max_scale");
}

}  // namespace

ops::Argument default_argument(std::string_view type, const ops::ArgumentInfo& field) {
  const schema::Default* const found = find_default(type, field);
  const schema::Default given = found ? *found : schema::Default{};
  const double *first = given.numbers.begin(), *last = given.numbers.end();
  const double number = first == last ? 0 : *first;
  switch (field.type) {
    case ArgumentType::boolean: return number != 0;
    case ArgumentType::integer: return convert<int64_t>(number);
    case ArgumentType::real: return number;
    case ArgumentType::integers: return IntList(first, last);
    case ArgumentType::reals: return FloatList(first, last);
    default: return std::string(given.text);
  }
}

void require_zero_defaults(const ops::OpInfo& op, const std::string& block) {
  const std::string_view type = op.class_name;
  if (type == "Sign") return;  // nnabla 1.39's ONNX importer leaves its block out, and means alpha = 0.
  for (const ops::ArgumentInfo& field : op.arguments) {
    const bool is_zero_by_default = find_default(type, field) && is_zero(default_argument(type, field));
    require_valid(!op.internal && (is_never_zero(field) || is_zero_by_default),
                  "{} needs its block {} with the argument {}", type, block, field.name);
  }
}

IntList input_places(const NamedArguments& arguments, const IntList& ranks) {
  const std::string_view type = arguments.type;
  IntList places = iota(ranks.size());
  const auto skip = [&](int position) { places.insert(std::min(position, places.size()), absent); };
  if (arguments.value_or("no_bias", false)) skip(1);
  if (arguments.value_or("no_scale", false)) skip(2);
  if (is_among(type, {"RNN", "GRU", "LSTM"}) && *arguments.find<int64_t>("num_layers") == 1) {
    skip(type == "LSTM" ? 4 : 3);  // the weights of the further layers
  } else if (type == "DeformableConvolution" && ranks.size() == 4 && ranks[3] == 1) {
    skip(3);  // a bias, without a mask
  } else if (type == "FusedConvolution" && ranks.size() > 2) {
    if (ranks[2] > 1) skip(2);  // no bias
    if (places.size() == 4) {   // a residual, without batch normalisation
      for (int i = 0; i < 4; ++i) skip(3);
    }
  }
  while (!places.empty() && places.back() == absent) places.pop_back();
  return places;
}

CompletedCall complete_call(const ops::OpInfo& op, const ops::Arguments& written, const IntList& ranks,
                            const Shape& output, int outputs, int64_t saved_batch_size) {
  NamedArguments arguments = named_arguments(op, written);
  const IntList places = input_places(arguments, ranks);
  check_input_count(op, places.size(), ranks.size());
  const IntList batch_axes = follow_batch_size(arguments, output, saved_batch_size);
  fill_in_defaults(arguments, window_rank(op, arguments, ranks));
  // Split must give all its parts, or a larger batch could lose some unnoticed.
  return {places, arguments.values, batch_axes, arguments.type == "Split" ? -1 : outputs};
}

CgVariablePtr updated_statistic(const NamedArguments& arguments, int position, const CgVariablePtr& input) {
  constexpr int first_statistic = 3;  // after x, beta and gamma
  if (arguments.type != "BatchNormalization" || !arguments.value_or("batch_stat", false)) return nullptr;
  if (position < first_statistic || !input || !input->parent() ||
      !input->parent()->op()->as<schema::Reshape>())
    return nullptr;
  const CgFunctionPtr source = input->parent()->connected_input(0)->parent();
  const auto* const transpose = source ? source->op()->as<schema::Transpose>() : nullptr;
  if (!transpose) return nullptr;
  const CgVariablePtr& stored = source->connected_input(0);
  IntList long_axes;
  for (const int64_t given : transpose->axes) {
    const int axis = stored->shape().axis(given);
    if (stored->shape()[axis] > 1) long_axes.push_back(axis);
  }
  return stored->parent() || !std::ranges::is_sorted(long_axes) ? nullptr : stored;
}

bool works_as_in_training(const NamedArguments& arguments, int input_count) {
  const std::string_view type = arguments.type;
  if (is_among(type, {"RandomCrop", "RandomErase", "RandomFlip", "RandomShift"})) return true;
  if (type == "ImageAugmentation") return augments_at_random(arguments);
  if (type == "Dropout") return arguments.value_or("p", 0.0) > 0;
  if (type == "SpectralNorm") return !arguments.value_or("test", false);
  if (type == "MinMaxQuantize") return arguments.value_or("x_min_max", false);
  const bool drops_between_layers = arguments.value_or("training", false) &&
                                    arguments.value_or("dropout", 0.0) > 0 &&
                                    arguments.value_or<int64_t>("num_layers", 1) > 1;
  const bool normalizes = type != "FusedConvolution" || input_count > 4;
  return drops_between_layers || (normalizes && arguments.value_or("batch_stat", false)) ||
         arguments.value_or("update_running_mean", false);
}

}  // namespace nbla::model
