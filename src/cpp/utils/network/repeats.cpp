#include "utils/network/repeats.hpp"

#include "utils/network/functions.hpp"

namespace nbla::utils {
namespace {

Names copied(const Entries<std::string>& names) { return {names.begin(), names.end()}; }

template <class Entry>
model::Declaration& declare(std::vector<model::Declaration>& declarations, const Entry& entry) {
  const int source = declarations.size();
  const int64_t bytes = entry.ByteSizeLong();
  declarations.push_back({entry.name(), entry.type(), copied(entry.repeat_id()), {}, {}, "", bytes, source});
  return declarations.back();
}

model::Declarations declarations_of(const proto::Network& network) {
  model::Declarations all;
  for (const proto::RepeatInfo& info : network.repeat_info()) all.rounds[info.id()] = info.times();
  for (const proto::Variable& variable : network.variable()) declare(all.variables, variable);
  for (const proto::Function& function : network.function()) {
    model::Declaration& declared = declare(all.functions, function);
    declared.inputs = copied(function.input());
    declared.outputs = copied(function.output());
    declared.controlled_loop = function.type().starts_with("Repeat") ? function.repeat_param().repeat_id()
                                                                     : function.recurrent_param().repeat_id();
  }
  return all;
}

template <class Entry>
Entry& add_copy(Entries<Entry>& entries, const Entry& entry, const std::string& name) {
  Entry& copy = *entries.Add() = entry;
  copy.clear_repeat_id();
  copy.set_name(name);
  return copy;
}

}  // namespace

proto::Network unroll(const proto::Network& network) {
  const model::Declarations copies = model::unrolled(declarations_of(network));
  proto::Network plain;
  plain.set_name(network.name());
  plain.set_batch_size(network.batch_size());
  for (const model::Declaration& copy : copies.variables)
    add_copy(*plain.mutable_variable(), network.variable(copy.source), copy.name);
  for (const model::Declaration& copy : copies.functions) {
    const proto::Function& source = network.function(copy.source);
    proto::Function& function = add_copy(*plain.mutable_function(), source, copy.name);
    function.set_type(copy.type);
    *function.mutable_input() = Entries<std::string>(copy.inputs.begin(), copy.inputs.end());
    *function.mutable_output() = Entries<std::string>(copy.outputs.begin(), copy.outputs.end());
    function.clear_repeat_param();
    function.clear_recurrent_param();
    const int64_t axis = source.recurrent_param().axis();
    if (source.type() == "RecurrentInput") function.mutable_split_param()->set_axis(axis);
    if (source.type() == "RecurrentOutput") function.mutable_stack_param()->set_axis(axis);
  }
  return plain;
}

CheckedNetwork::CheckedNetwork(const proto::Network& network)
    : message(unroll(network)), topology(declarations_of(message)) {
  for (const proto::Function& function : message.function())
    about("function '" + function.name() + "'", [&] { require_arguments(function); });
}

Entries<proto::ParameterVariable> for_every_round(const Entries<proto::ParameterVariable>& entries,
                                                  const proto::Network& network) {
  const std::vector<Names> copies =
      model::names_in_every_round(declarations_of(network), variable_names(entries));
  Entries<proto::ParameterVariable> expanded;
  for (int i = 0; i < entries.size(); ++i) {
    for (const std::string& name : copies[i]) (*expanded.Add() = entries[i]).set_variable_name(name);
  }
  return expanded;
}

void expand_loops(proto::NNablaProtoBuf& model) {
  for (proto::Network& network : *model.mutable_network()) {
    if (network.repeat_info().empty()) continue;
    const auto expand = [&](auto& sections) {
      for (auto& section : sections) {
        if (section.network_name() != network.name()) continue;
        *section.mutable_parameter_variable() = for_every_round(section.parameter_variable(), network);
      }
    };
    about("network '" + network.name() + "'", [&] {
      expand(*model.mutable_optimizer());
      expand(*model.mutable_executor());
      network = unroll(network);
    });
  }
}

}  // namespace nbla::utils
