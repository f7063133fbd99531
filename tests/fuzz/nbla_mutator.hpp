// Changes one thing in the description of a .nbla model.
#pragma once

#include "model/graph.hpp"
#include "mutation.hpp"

namespace nbla::fuzz {

using namespace model;

class ModelMutator {
 public:
  ModelMutator(Description& description, Dice& dice)
      : description_(description), dice_(dice), graph_(dice.pick(description.graphs)) {}

  void mutate() {
    Node& node = dice_.pick(graph_.nodes);
    switch (dice_.below(10)) {
      case 0: return add_node();
      case 1: return change_operands(node);
      case 2:
      case 3: return change_port();
      case 4:
      case 5: return replace_size();
      default: return change_argument(node);
    }
  }

 private:
  DType any_dtype() { return static_cast<DType>(dice_.below(dtype_count)); }
  Operand any_operand(size_t nodes) { return {dice_.below(nodes), dice_.one_in(8) ? dice_.below(4) : 0}; }

  std::string any_text(const ArgumentInfo& field) {
    if (!field.choices) return to_text(any_dtype());
    const std::string choices = core::format(" {},", field.choices);
    const size_t start = choices.rfind(' ', dice_.below(choices.size())) + 1;
    return choices.substr(start, choices.find(',', start) - start);
  }

  template <class List>
  void change_list(List& list) {
    if (list.empty() || dice_.one_in(6))
      return list.insert(dice_.below(list.size() + 1), dice_.changed(typename List::value_type{1}));
    const int place = dice_.below(list.size());
    dice_.one_in(6) ? list.erase(place) : void(list[place] = dice_.changed(list[place]));
  }

  void change(Argument& argument, const ArgumentInfo& field) {
    const auto change_value = [&]<class T>(T& value) {
      if constexpr (std::is_same_v<T, bool>) {
        value = !value;
      } else if constexpr (std::is_same_v<T, std::string>) {
        value = any_text(field);
      } else if constexpr (std::is_arithmetic_v<T>) {
        value = dice_.changed(value);
      } else {
        change_list(value);
      }
    };
    std::visit(change_value, argument);
  }

  void change_argument(Node& node) {
    Node& target = node.op == &input_op ? graph_.nodes.back() : node;
    if (target.base.empty()) return change_port();
    const int which = dice_.below(target.base.size());
    change(target.base[which], target.op->arguments[which]);
    target.per_sample[which] = Node(*target.op, target.base).per_sample[which];
    if (auto* slope = std::get_if<int64_t>(&target.per_sample[which]); slope && dice_.one_in(16))
      *slope = dice_.changed(*slope);
  }

  void change_operands(Node& node) {
    const size_t earlier = &node - graph_.nodes.data();
    if (earlier == 0 || node.inputs.empty()) return;
    if (node.op->inputs.back().variadic && dice_.one_in(2)) node.inputs.push_back(any_operand(earlier));
    dice_.pick(node.inputs) = dice_.one_in(3) ? Operand{} : any_operand(earlier);
  }

  void change_port() {
    Port& port = dice_.pick(description_.inputs.empty() ? description_.outputs : description_.inputs);
    dice_.one_in(8) ? void(port.dtype = any_dtype()) : change_list(port.shape);
  }

  // Changing a size wherever it occurs tends to leave the model valid.
  void replace_size() {
    std::vector<IntList*> lists;
    for (Port& port : description_.inputs) lists.push_back(&port.shape);
    for (StoredArray& array : description_.arrays) lists.push_back(&array.type.shape);
    for (Node& node : graph_.nodes) {
      for (Argument& argument : node.base) {
        if (IntList* list = std::get_if<IntList>(&argument)) lists.push_back(list);
      }
    }
    if (lists.empty()) return;
    const IntList& chosen = *dice_.pick(lists);
    if (chosen.empty()) return;
    const int64_t size = dice_.pick(chosen), other = dice_.changed(size);
    for (IntList* list : lists) std::ranges::replace(*list, size, other);
  }

  // Any op, on values that the graph has. It becomes a result.
  void add_node() {
    static const std::vector<const OpInfo*> ops = registered_ops();
    const OpInfo& op = *dice_.pick(ops);
    Arguments arguments;
    for (const ArgumentInfo& field : op.arguments) {
      const Argument blanks[] = {dice_.one_in(2), int64_t{0},   1.0, IntList(dice_.below(3), 1),
                                 FloatList(),     std::string()};
      change(arguments.emplace_back(blanks[static_cast<int>(field.type)]), field);
    }
    std::vector<Operand> operands;
    for (const InputInfo& input : op.inputs) {
      const Operand given = operands.empty() ? graph_.results[0] : any_operand(graph_.nodes.size());
      operands.push_back(input.optional && dice_.one_in(2) ? Operand{} : given);
    }
    if (op.random) operands.back() = append({key_op, {int64_t{0}}});
    graph_.results[0] = append({op, arguments, operands});
  }

  Operand append(Node node) {
    graph_.nodes.push_back(std::move(node));
    return {static_cast<int>(graph_.nodes.size()) - 1, 0};
  }

  Description& description_;
  Dice& dice_;
  Graph& graph_;
};

}  // namespace nbla::fuzz
