#include "utils/network/functions.hpp"

#include "schema/shape.hpp"
#include "utils/files/bytes.hpp"
#include "utils/network/arguments.hpp"

namespace nbla::utils {
namespace {

using namespace core;

// An internal op counts only if the messages have a place for it, as an extension of nbla.
const ops::OpInfo& op_of(const proto::Function& function) {
  const std::vector<const ops::OpInfo*> all = ops::registered_ops();
  const auto found = std::ranges::find(all, std::string_view(function.type()), &ops::OpInfo::class_name);
  NBLA_REQUIRE(found != all.end() && (!(*found)->internal || arguments_field(function, function.type())),
               "there is no function of the type '{}'", function.type());
  return **found;
}

model::NamedArguments arguments_of(const proto::Function& function) {
  const ops::OpInfo& op = op_of(function);
  return model::named_arguments(op, read_arguments(function, function.type(), op.arguments));
}

// A function's own stream cannot be saved, so each epoch starts a new one. Equal seeds stay equal.
void reseed(model::NamedArguments& arguments, int64_t epoch) {
  int64_t* const seed = arguments.find<int64_t>("seed");
  if (epoch && seed && *seed != -1) *seed = crc32(core::format("{} {}", *seed, epoch)) >> 1;
}

}  // namespace

Shape resolve_shape(Shape shape, int64_t batch_size) {
  for (int64_t& size : shape) size = size < 0 ? batch_size : size;
  return shape;
}

bool has_own_seed(const proto::Function& function) {
  return arguments_of(function).value_or<int64_t>("seed", -1) != -1;
}

void require_arguments(const proto::Function& function) {
  const auto* const block = arguments_field(function, function.type());
  if (block && block->number() != function.parameter_case())
    model::require_zero_defaults(op_of(function), std::string(block->name()));
}

bool works_as_in_training(const proto::Function& function) {
  return model::works_as_in_training(arguments_of(function), function.input_size());
}

graph::Variables apply(const proto::Function& function, const graph::Variables& present, const Shape& output,
                       const BuildSettings& settings) {
  const ops::OpInfo& op = op_of(function);
  IntList ranks;
  for (const CgVariablePtr& input : present) ranks.push_back(input->shape().ndim());
  const model::CompletedCall call =
      model::complete_call(op, read_arguments(function, function.type(), op.arguments), ranks, output,
                           function.output_size(), settings.saved_batch_size);
  model::NamedArguments arguments = model::named_arguments(op, call.arguments);
  for (const int64_t axis : call.batch_axes) {
    int64_t& size = (*arguments.find<IntList>("shape"))[axis];
    NBLA_REQUIRE(!__builtin_mul_overflow(size, settings.batch_size, &size), "its shape is too large");
  }
  reseed(arguments, settings.epoch);
  graph::Variables inputs;
  for (const int64_t place : call.input_places) {
    CgVariablePtr input = place < 0 ? nullptr : present[place];
    if (const CgVariablePtr stored = model::updated_statistic(arguments, inputs.size(), input)) {
      const schema::Reshape view{.shape = input->shape(), .inplace = true};
      input = CgFunction::connect(view.make(), {stored}, {settings.context})[0];
    }
    inputs.push_back(input);
  }
  graph::Variables outputs =
      CgFunction::connect(ops::make_op(op, arguments.values), inputs, {settings.context, call.outputs});
  NBLA_REQUIRE(outputs.size() == function.output_size(), "{} gives {} outputs, but {} are listed",
               function.type(), outputs.size(), function.output_size());
  return outputs;
}

}  // namespace nbla::utils
