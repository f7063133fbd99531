#include "utils/network/functions.hpp"

#include "schema/shape.hpp"
#include "utils/files/bytes.hpp"
#include "utils/network/arguments.hpp"

namespace nbla::utils {
namespace {

using namespace core;

constexpr int64_t batch = -1;              // in a shape
constexpr int64_t to_the_end = INT32_MAX;  // as the stop of a slice

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// An internal op counts only if the messages have a place for it, as an extension of nbla.
const ops::OpInfo& op_of(const proto::Function& function) {
  const std::vector<const ops::OpInfo*> all = ops::registered_ops();
  const auto found = std::ranges::find(all, std::string_view(function.type()), &ops::OpInfo::class_name);
  NBLA_REQUIRE(found != all.end() && (!(*found)->internal || arguments_field(function, function.type())),
               "there is no function of the type '{}'", function.type());
  return **found;
}

// A `shape` argument has -1 for the batch size on one axis of a reshape, and on the first axis elsewhere. Any
// other size is written out for the network's own batch size, and follows the -1 of the function's output.
void follow_batch_size(const std::string& type, NamedArguments& arguments, const Shape& output,
                       const BuildSettings& settings) {
  const auto grows = [&](int axis) { return axis < output.ndim() && output[axis] < 0; };
  const int64_t saved = settings.saved_batch_size;
  if (type == "Reshape") {
    IntList& shape = *arguments.find<IntList>("shape");
    const auto is_negative = [](int64_t size) { return size < 0; };
    const int64_t marked = std::ranges::count(shape, batch);
    if (marked > 1) {  // the batch size, and then a size to infer
      *std::ranges::find(shape, batch) = settings.batch_size;
    } else if (marked == 0 && std::ranges::count_if(output, is_negative) == 1 &&
               shape.size() == output.ndim()) {
      shape[std::ranges::find_if(output, is_negative) - output.begin()] = -1;
    }
  } else if (is_among(type, {"Broadcast", "Constant", "Rand", "Randint", "Randn", "RandBinomial", "RandBeta",
                             "RandGamma"})) {
    IntList& shape = *arguments.find<IntList>("shape");
    for (int axis = 0; axis < shape.size(); ++axis) {
      int64_t& size = shape[axis];
      if (!grows(axis) || size <= 0 || size % saved != 0) continue;
      NBLA_REQUIRE(!__builtin_mul_overflow(size / saved, settings.batch_size, &size),
                   "its shape is too large");
    }
    shape = resolve_shape(shape, settings.batch_size);
  } else if (type == "Slice") {
    const IntList &start = *arguments.find<IntList>("start"), &step = *arguments.find<IntList>("step");
    IntList& stop = *arguments.find<IntList>("stop");
    if (stop.size() != output.ndim()) return;
    for (int axis = 0; axis < std::min({start.size(), stop.size(), step.size()}); ++axis) {
      // How nnabla 1.39 writes x[:, ...].
      if (grows(axis) && start[axis] == 0 && stop[axis] == saved && step[axis] == 1) stop[axis] = to_the_end;
    }
  }
}

// A file lists only the inputs that are present. This puts nulls back for those that are not.
void insert_gaps(const std::string& type, NamedArguments& arguments, graph::Variables& inputs) {
  const auto skip = [&](int position) { inputs.insert(std::min(position, inputs.size()), nullptr); };
  if (arguments.value_or("no_bias", false)) skip(1);
  if (arguments.value_or("no_scale", false)) skip(2);
  if (is_among(type, {"RNN", "GRU", "LSTM"}) && *arguments.find<int64_t>("num_layers") == 1) {
    skip(type == "LSTM" ? 4 : 3);  // the weights of the further layers
  } else if (type == "DeformableConvolution" && inputs.size() == 4 && inputs[3]->shape().ndim() == 1) {
    skip(3);  // a bias, without a mask
  } else if (type == "FusedConvolution" && inputs.size() > 2) {
    if (inputs[2]->shape().ndim() > 1) skip(2);  // no bias
    if (inputs.size() == 4) {                    // a residual, without batch normalisation
      for (int i = 0; i < 4; ++i) skip(3);
    }
  }
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
}

// nnabla 1.39 writes batch normalisation over several axes with a Transpose and a Reshape of each running
// statistic, so an update would reach only that copy. This gives a view of the stored one in its place.
CgVariablePtr updatable(const CgVariablePtr& statistic, const ContextPtr& context) {
  if (!statistic || !statistic->parent() || !statistic->parent()->op()->as<schema::Reshape>())
    return statistic;
  const CgFunctionPtr source = statistic->parent()->connected_input(0)->parent();
  const auto* const transpose = source ? source->op()->as<schema::Transpose>() : nullptr;
  if (!transpose) return statistic;
  const CgVariablePtr& stored = source->connected_input(0);
  IntList long_axes;
  for (const int64_t given : transpose->axes) {
    const int axis = stored->shape().axis(given);
    if (stored->shape()[axis] > 1) long_axes.push_back(axis);
  }
  if (stored->parent() || !std::ranges::is_sorted(long_axes)) return statistic;
  const schema::Reshape view{.shape = statistic->shape(), .inplace = true};
  return CgFunction::connect(view.make(), {stored}, {context})[0];
}

// How many axes a window slides along, for the ops whose defaults depend on that.
std::optional<int> window_rank(const ops::OpInfo& op, NamedArguments& arguments,
                               const graph::Variables& inputs) {
  if (const IntList* kernel = arguments.find<IntList>("kernel")) return kernel->size();
  const int weight =
      std::ranges::find(op.inputs, std::string_view("weight"), &ops::InputInfo::name) - op.inputs.begin();
  if (weight == std::ssize(op.inputs) || weight >= inputs.size() || !inputs[weight]) return std::nullopt;
  return std::max(
      0, inputs[weight]->shape().ndim() - (std::string_view(op.class_name).starts_with("Depthwise") ? 1 : 2));
}

// A message cannot tell a zero from a field that was left out, by hand or by a version that lacked it. Texts
// and the arguments named here make no sense when zero or empty, so they then take the function's default.
bool is_never_zero(const ops::ArgumentInfo& field) {
  return field.type == ops::ArgumentType::text ||
         is_among(field.name,
                  {"pad", "stride", "dilation", "output_padding", "group", "multiplier", "divisor", "beta"});
}

bool is_zero(const ops::Argument& value) {
  return std::visit([]<class T>(const T& held) { return held == T(); }, value);
}

void fill_in_defaults(const ops::OpInfo& op, NamedArguments& arguments, const graph::Variables& inputs) {
  const std::optional<int> rank = window_rank(op, arguments, inputs);
  for (int i = 0; i < arguments.values.size(); ++i) {
    const std::string_view name = op.arguments[i].name;
    ops::Argument& value = arguments.values[i];
    if (!is_never_zero(op.arguments[i]) || !is_zero(value)) continue;
    if (!rank || !std::holds_alternative<IntList>(value)) {
      value = default_argument(op.class_name, op.arguments[i]);
    } else if (name == "stride") {
      value = arguments.value_or("kernel", IntList(*rank, 1));
    } else {
      value = IntList(*rank, name == "dilation");
    }
  }
}

// A function's own stream cannot be saved, so each epoch starts a new one. Equal seeds stay equal.
void reseed(NamedArguments& arguments, int64_t epoch) {
  int64_t* const seed = arguments.find<int64_t>("seed");
  if (epoch && seed && *seed != -1) *seed = crc32(core::format("{} {}", *seed, epoch)) >> 1;
}

}  // namespace

Shape resolve_shape(Shape shape, int64_t batch_size) {
  for (int64_t& size : shape) size = size < 0 ? batch_size : size;
  return shape;
}

bool has_own_seed(const proto::Function& function) {
  return read_arguments(function, function.type(), op_of(function).arguments).value_or<int64_t>("seed", -1) !=
         -1;
}

void require_arguments(const proto::Function& function) {
  const auto* const block = arguments_field(function, function.type());
  if (!block || block->number() == function.parameter_case()) return;
  if (function.type() == "Sign") return;  // nnabla 1.39's ONNX importer leaves it out, and means alpha = 0.
  const ops::OpInfo& op = op_of(function);
  for (const ops::ArgumentInfo& field : op.arguments) {
    NBLA_REQUIRE(is_never_zero(field) || (has_plain_default(op.class_name, field) &&
                                          is_zero(default_argument(op.class_name, field))),
                 "{} needs its block {} with the argument {}", function.type(), std::string(block->name()),
                 field.name);
  }
}

bool works_as_in_training(const proto::Function& function) {
  const std::string& type = function.type();
  if (is_among(type, {"RandomCrop", "RandomErase", "RandomFlip", "RandomShift"})) return true;
  NamedArguments arguments = read_arguments(function, type, op_of(function).arguments);
  if (type == "Dropout") return arguments.value_or("p", 0.0) > 0;
  if (type == "SpectralNorm") return !arguments.value_or("test", false);
  if (type == "MinMaxQuantize") return arguments.value_or("x_min_max", false);
  const bool drops_between_layers = arguments.value_or("training", false) &&
                                    arguments.value_or("dropout", 0.0) > 0 &&
                                    arguments.value_or<int64_t>("num_layers", 1) > 1;
  const bool normalizes = type != "FusedConvolution" || function.input_size() > 4;
  return drops_between_layers || (normalizes && arguments.value_or("batch_stat", false)) ||
         arguments.value_or("update_running_mean", false);
}

graph::Variables apply(const proto::Function& function, graph::Variables inputs, const Shape& output,
                       const BuildSettings& settings) {
  const std::string& type = function.type();
  const ops::OpInfo& op = op_of(function);
  NamedArguments arguments = read_arguments(function, type, op.arguments);
  follow_batch_size(type, arguments, output, settings);
  insert_gaps(type, arguments, inputs);
  if (type == "BatchNormalization" && arguments.value_or("batch_stat", false)) {
    for (int i = 3; i < inputs.size(); ++i) inputs[i] = updatable(inputs[i], settings.context);
  }
  fill_in_defaults(op, arguments, inputs);
  reseed(arguments, settings.epoch);
  // Split must give all its parts, or a larger batch could lose some unnoticed.
  const graph::NodeOptions options{settings.context, type == "Split" ? -1 : function.output_size()};
  graph::Variables outputs = CgFunction::connect(ops::make_op(op, arguments.values), inputs, options);
  NBLA_REQUIRE(outputs.size() == function.output_size(), "{} gives {} outputs, but {} are listed", type,
               outputs.size(), function.output_size());
  return outputs;
}

}  // namespace nbla::utils
