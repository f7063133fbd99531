// dump: list what model files hold.
#include <iostream>
#include <set>

#include "cli/native/commands.hpp"
#include "utils/network/repeats.hpp"
#include "utils/sections/section.hpp"

namespace nbla::native {
namespace {

using namespace utils;

constexpr Flag dump_flags[] = {
    {'v', "dump-verbose", nullptr, "print the whole model as text, without values"},
    {'F', "dump-functions", nullptr, "list each network's functions"},
    {'V', "dump-variables", nullptr, "list each network's variables"},
    {0, "dump-limit", "COUNT", "list at most so many of each"},
    {'n', "dump-variable-name", "NAME", "print the shape of this variable"},
    {'I', "import-format", "NNP", "the suffix tells the rest"},
    {0, "size", "NAME=N", "refused: it is for ONNX models, which only nbla reads"},
    {'E', "nnp-import-executor-index", "INDEX", "take only this executor"},
    {0, "nnp-no-expand-network", nullptr, "leave loops as they are"},
    {0, "nnp-exclude-preprocess", nullptr, nullptr},
};

// The spaces that fill `text` up to `width` characters.
std::string filling(const std::string& text, int64_t width) {
  const int64_t length = std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
  return std::string(std::max<int64_t>(width - length, 0), ' ');
}

std::string padded(const std::string& text, int64_t width) { return text + filling(text, width); }

std::string centred(int index) {
  const std::string digits = std::to_string(index), spaces = filling(digits, 5);
  return std::string(spaces).insert(spaces.size() / 2, digits);
}

std::string as_list(const core::Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += core::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

class Shapes {
 public:
  explicit Shapes(const proto::Network& network) {
    for (const proto::Variable& variable : network.variable())
      texts_[variable.name()] = as_list(shape_of(variable.shape()));
  }
  bool has(const std::string& name) const { return texts_.contains(name); }
  std::string of(const std::string& name) const { return has(name) ? texts_.at(name) : "None"; }

 private:
  std::unordered_map<std::string, std::string> texts_;
};

class Summary {
 public:
  Summary(const ModelContent& model, const Flags& flags) : message_(model.message), flags_(flags) {
    add_sections("Optimizer", message_.optimizer());
    add_sections("Monitor", message_.monitor());
    add_sections("Executor", message_.executor());
    for (int index = 0; index < message_.network_size(); ++index) {
      const proto::Network& network = message_.network(index);
      if (used_.contains(network.name())) continue;
      begin("Network", index, network.name());
      add_network(network, Shapes(network));
    }
    int64_t count = 0;
    for (int index = 0; const auto& [name, parameter] : model.parameters) {
      const core::Shape& shape = parameter.values.shape;
      if (message_.network().empty())
        text_ +=
            core::format("  Parameter[{}]: Name:{} Shape:{}\n", index++, padded(name, 30), as_list(shape));
      count += shape.count();
    }
    text_ += core::format("  {} stored parameters, with {} values\n", model.parameters.size(), count);
  }

  const std::string& text() const { return text_; }

 private:
  void begin(const char* title, int index, const std::string& name) {
    start_ = core::format("  {}[{}]: ", padded(title, 9), index);
    add(name);
  }
  void add(const std::string& line) { text_ += start_ + line + "\n"; }

  template <class SectionMessage>
  void add_sections(const char* title, const Entries<SectionMessage>& sections) {
    for (int index = 0; const SectionMessage& section : sections) {
      const proto::Network& network = named(message_.network(), section.network_name(), "network");
      const Shapes shapes(network);
      used_.insert(network.name());
      begin(title, index++, section.name());
      const auto add_role = [&](const char* role, const auto& entries) {
        for (int position = 0; const std::string& name : variable_names(entries))
          add(core::format(" {} variable[{}]: Name:{} Shape:{}", padded(role, 14), position++,
                           padded(name, 30), shapes.of(name)));
      };
      add_role("(In) Data", section.data_variable());
      add_role("(In) Generator", section.generator_variable());
      if constexpr (requires { section.loss_variable(); }) add_role("(Out)Loss", section.loss_variable());
      if constexpr (requires { section.monitor_variable(); })
        add_role("(Out)Monitor", section.monitor_variable());
      if constexpr (requires { section.output_variable(); })
        add_role("(Out)Output", section.output_variable());
      add_network(network, shapes);
    }
  }

  // How many of `count` entries the flags ask for.
  int64_t wanted(const char* flag, int64_t count) const {
    const int64_t limit = flags_.integer("dump-limit").value_or(-1);
    return !flags_.has(flag) ? 0 : limit < 0 ? count : std::min(limit, count);
  }

  void add_network(const proto::Network& network, const Shapes& shapes) {
    for (int index = 0; index < wanted("dump-variables", network.variable_size()); ++index) {
      const proto::Variable& variable = network.variable(index);
      add(core::format("  Variable[{}]: Type: {} Name: {} Shape: {}", centred(index),
                       padded(variable.type(), 20), variable.name(), shapes.of(variable.name())));
    }
    for (int index = 0; index < wanted("dump-functions", network.function_size()); ++index) {
      const proto::Function& function = network.function(index);
      const std::string start = core::format("  Function[{}]:", centred(index));
      add(core::format("{} Type: {} Name: {}", start, padded(function.type(), 20), function.name()));
      for (const auto& [side, names] :
           {std::pair("  Input", &function.input()), {" Output", &function.output()}}) {
        for (int position = 0; const std::string& name : *names)
          add(core::format("{} {}{}: Name: {} Shape: {}", start, side, position++, padded(name, 20),
                           shapes.of(name)));
      }
    }
  }

  const proto::NNablaProtoBuf& message_;
  const Flags& flags_;
  std::set<std::string> used_;
  std::string start_, text_;
};

// A model with one executor, and only the functions and parameters that it needs.
ModelContent for_executor(const ModelContent& model, int64_t index) {
  NBLA_REQUIRE(index >= 0 && index < model.message.executor_size(),
               "there is no executor {}: the model has {}, from 0", index, model.message.executor_size());
  ModelContent result;
  if (model.message.has_global_config())
    *result.message.mutable_global_config() = model.message.global_config();
  proto::Executor& executor = *result.message.add_executor() = model.message.executor(index);
  proto::Network& network = *result.message.add_network() =
      named(model.message.network(), executor.network_name(), "network");
  expand_loops(result.message);

  const nbla::model::Topology topology = CheckedNetwork(network).topology;
  const Names fed = variable_names(executor.data_variable());
  Names ends = variable_names(executor.output_variable());
  for (const proto::LossVariable& loss : executor.loss_variable()) ends.push_back(loss.variable_name());
  const Names touched = topology.touched(ends, fed);
  const std::set<std::string> used(touched.begin(), touched.end());
  const std::vector<int> order = topology.order(ends, fed);
  const std::set<int> kept(order.begin(), order.end());
  retain(*network.mutable_function(),
         [&](const proto::Function& function) { return kept.contains(topology.parent(function.output(0))); });
  retain(*network.mutable_variable(),
         [&](const proto::Variable& variable) { return used.contains(variable.name()); });
  const auto is_used = [&](const auto& entry) { return used.contains(entry.variable_name()); };
  retain(*executor.mutable_data_variable(), is_used);
  retain(*executor.mutable_generator_variable(), is_used);
  retain(*executor.mutable_parameter_variable(), is_used);
  for (const auto& [name, parameter] : model.parameters) {
    if (used.contains(name)) result.parameters[name] = parameter;
  }
  return result;
}

std::string shapes_of(const proto::NNablaProtoBuf& message, const std::string& name) {
  Named<bool> lines;
  for (const proto::Network& network : message.network()) {
    if (const Shapes shapes(network); shapes.has(name))
      lines[core::format("Variable Name: {} Shape: {}\n", padded(name, 20), shapes.of(name))];
  }
  NBLA_REQUIRE(!lines.empty(), "no network has a variable named '{}'; --dump-variables lists them", name);
  std::string text;
  for (const std::string& line : lines.names()) text += line;
  return text;
}

void dump(const Flags& flags) {
  NBLA_REQUIRE(!flags.has("nnp-exclude-preprocess"),
               "--nnp-exclude-preprocess: nbla does not remove preprocessing");
  NBLA_REQUIRE(flags.text("import-format").value_or("NNP") == "NNP" && !flags.has("size"),
               "it reads only the NNP formats; for ONNX, use nbla dump");
  ModelContent model;
  for (const std::string& path : flags.operands()) model.merge(ModelContent::from_file(path));
  if (!flags.has("nnp-no-expand-network")) expand_loops(model.message);
  if (const auto index = flags.integer("nnp-import-executor-index")) model = for_executor(model, *index);
  std::string text = flags.has("dump-verbose") ? as_text(model.message) + "\n" : Summary(model, flags).text();
  if (const auto name = flags.text("dump-variable-name")) text += shapes_of(model.message, *name);
  std::cout << text;
}

}  // namespace

const Command dump_command{"dump", "List what a model file holds.", "FILE", dump_flags, dump};

}  // namespace nbla::native
