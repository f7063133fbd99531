// infer: run a model file's executors on raw binary inputs.
#include <charconv>
#include <iostream>
#include <unordered_set>

#include "cli/native/commands.hpp"
#include "cli/native/config.hpp"
#include "core/host.hpp"
#include "io/file.hpp"
#include "io/npy.hpp"
#include "utils/sections/prediction.hpp"

namespace nbla::native {
namespace {

using namespace core;
using namespace utils;

constexpr Flag infer_flags[] = {
    config_flag,
    param_flag,
    {'o', "output", "PREFIX", "write PREFIX_0.bin and so on, as float32, instead of printing"},
    {'t', "data_type", "TYPE", "of the inputs: uint8, int32 or float32, the default"},
    {'b', "batch_size", "SIZE", "1 by default; -1 for the network's"},
};

DType input_type(const Flags& flags) {
  const std::string name = flags.text("data_type").value_or("float32");
  for (const DType dtype : {DType::uint8, DType::int32, DType::float32}) {
    if (to_text(dtype) == name) return dtype;
  }
  throw UsageError(core::format("--data_type must be uint8, int32 or float32, got '{}'", name));
}

Tensor read_raw(const std::string& path, const std::string& name, const TensorType& type) {
  io::InputFile file(path);
  const auto require_length = [&](int64_t length) {
    NBLA_REQUIRE(length == type.bytes(),
                 "the input '{}' takes {} bytes, as {} of shape {}, but '{}' has {}; check --data_type and "
                 "--batch_size",
                 name, type.bytes(), type.dtype, type.shape, path,
                 length > type.bytes() ? "more" : to_text(length));
  };
  if (file.size()) require_length(*file.size());
  const Tensor values = Tensor::empty(Layout::dense(type.shape), type.dtype);
  const int64_t length = file.read(values.bytes(), type.bytes());
  char beyond;
  require_length(length + file.read(&beyond, 1));
  return values;
}

// As nested lists, with a line for each of the innermost, and the fewest digits that tell the value.
void print(const Shape& shape, int axis, const float*& next) {
  if (axis == shape.ndim()) {
    char digits[32];
    std::cout.write(digits, std::to_chars(digits, std::end(digits), *next++).ptr - digits);
    return;
  }
  const std::string gap = axis + 1 == shape.ndim() ? " " : "\n" + std::string(axis + 1, ' ');
  std::cout << '[';
  for (int64_t i = 0; i < shape[axis] && shape.count() > 0; ++i) {
    if (i) std::cout << gap;
    print(shape, axis + 1, next);
  }
  std::cout << ']';
}

// A model that has no stored weights at all may spell them out with Constant and Range initializers.
void require_trained(const Prediction& executor, const Names& stored) {
  const std::unordered_set<std::string> known(stored.begin(), stored.end());
  for (const std::string& name : executor.needed()) {
    const proto::Variable& declared = executor.graph()->network().variable(name);
    if (declared.type() != "Parameter" || known.contains(name)) continue;
    const std::string& initializer = declared.initializer().type();
    NBLA_REQUIRE(stored.empty() && (initializer == "Constant" || initializer == "Range"),
                 "the parameter '{}' has no trained values; pass them with --param", declared.name());
  }
}

void warn_of_training_mode(const Prediction& executor) {
  const CheckedNetwork& network = executor.graph()->network();
  Names types;
  for (const int position : network.topology.order(executor.needed())) {
    const proto::Function& function = network.message.function(position);
    if (works_as_in_training(function) && !std::ranges::count(types, function.type()))
      types.push_back(function.type());
  }
  if (types.empty()) return;
  warn(core::format(
      "the {} is in training mode, at {}: its results depend on chance, on the rest of the batch or on "
      "earlier runs. For prediction, use a graph that was built for it.",
      executor.title(), listed(types)));
}

std::vector<Prediction> read_executors(const Flags& flags) {
  const int64_t batch_size = flags.integer("batch_size").value_or(1);
  if (batch_size < 1 && batch_size != -1)
    throw UsageError(core::format("--batch_size must be at least 1, or -1, got {}", batch_size));
  ModelContent model = read_config(flags);
  NBLA_REQUIRE(!model.message.executor().empty(), "'{}' has no executor", flags.required("config"));
  const Names stored = model.parameters.names();
  Project project = activate(std::move(model), flags, 0);
  const auto random = std::make_shared<NumpyRandom>(0);
  std::vector<Prediction> executors;
  for (const proto::Executor& section : project.message().executor()) {
    const Prediction& executor = executors.emplace_back(project, section, random);
    executor.require_sources();
    executor.graph()->set_batch_size(batch_size);
    executor.graph()->train_only({});
    require_trained(executor, stored);
    warn_of_training_mode(executor);
  }
  return executors;
}

Batch read_inputs(const std::vector<Prediction>& executors, const Names& paths, DType dtype) {
  Named<Shape> shapes;
  for (const Prediction& executor : executors) {
    for (const auto& [column, variable] : executor.inputs()) shapes[column] = variable->shape();
  }
  NBLA_REQUIRE(paths.size() == shapes.size(), "expected a file for each of the inputs {}, got {}",
               listed(shapes.names()), paths.size());
  Batch batch;
  for (auto path = paths.begin(); const auto& [column, shape] : shapes)
    batch[column] = read_raw(*path++, column, {shape, dtype});
  return batch;
}

void infer(const Flags& flags) {
  const DType dtype = input_type(flags);
  std::vector<Prediction> executors = read_executors(flags);
  const Batch batch = read_inputs(executors, flags.operands(), dtype);
  std::vector<Tensor> outputs;
  for (Prediction& executor : executors) {
    executor.feed(batch);
    executor.execute();
    for (int i = 0; i < executor.message().output_variable_size(); ++i)
      outputs.push_back(executor.output(i)->variable()->data()->read(DType::float32).contiguous());
  }
  for (int index = 0; const Tensor& values : outputs) {
    if (const auto prefix = flags.text("output")) {
      io::write_file(core::format("{}_{}.bin", *prefix, index++), {io::bytes_of(values)});
    } else {
      const float* next = values.data();
      print(values.shape, 0, next);
      std::cout << '\n';
    }
  }
}

}  // namespace

const Command infer_command{"infer", "Run a model's executors on raw binary inputs.", "INPUT", infer_flags,
                            infer};

}  // namespace nbla::native
