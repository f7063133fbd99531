// Changes one thing in the graph of a .nbla model.
#pragma once

#include "core/error.hpp"
#include "model/graph.hpp"
#include "mutation.hpp"

namespace nbla::fuzz {

using namespace model;

class ModelMutator {
 public:
  ModelMutator(ModelGraph& model, Dice& dice)
      : model_(model), dice_(dice), graph_(dice.pick(model.variants)) {}

  void mutate() {
    Node& node = dice_.pick(graph_.nodes);
    switch (dice_.below(14)) {
      case 0: return add_node();
      case 1: return change_operands(node);
      case 2:
      case 3: return change_port();
      case 4:
      case 5: return replace_size();
      case 6:
      case 7: return change_term();
      case 8: return add_expression(node);
      case 9: return change_free_size();
      default: return change_argument(node);
    }
  }

 private:
  DType any_dtype() { return static_cast<DType>(dice_.below(dtype_count)); }
  NodeOutput any_operand(size_t nodes) { return {dice_.below(nodes), dice_.one_in(8) ? dice_.below(4) : 0}; }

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
    if (target.arguments.empty()) return change_port();
    const int which = dice_.below(target.arguments.size());
    change(target.arguments[which], target.op->arguments[which]);
  }

  // It mostly reads what is there: the terms before `place`, a node or a free size.
  Term any_term(size_t place) {
    const auto operation = static_cast<Operation>(dice_.below(operation_count));
    const auto below = [&](size_t end) { return int64_t{dice_.below(std::max<size_t>(end, 1))}; };
    switch (operation) {
      case Operation::integer: return {operation, dice_.changed(int64_t{1})};
      case Operation::real: return {operation, std::bit_cast<int64_t>(dice_.changed(1.0))};
      case Operation::free_size: return {operation, below(model_.free_sizes.size())};
      case Operation::axis:
      case Operation::element: return {operation, below(graph_.nodes.size()), dice_.one_in(8), below(4)};
      case Operation::guard:
        graph_.reasons.resize(std::max<size_t>(graph_.reasons.size(), 1));
        return {operation, below(place), below(graph_.reasons.size())};
      default: return {operation, below(place), below(place)};
    }
  }

  void change_term() {
    if (graph_.terms.empty()) return graph_.terms.push_back({Operation::integer, 1});
    const int place = dice_.below(graph_.terms.size());
    Term& term = graph_.terms[place];
    int64_t* const fields[] = {&term.first, &term.second, &term.third};
    int64_t& field = *dice_.pick(fields);
    dice_.one_in(2) ? void(term = any_term(place)) : void(field = dice_.changed(field));
  }

  // A new term takes the place of a number among the node's arguments.
  void add_expression(Node& node) {
    if (node.arguments.empty() || graph_.terms.empty()) return change_term();
    const int term = static_cast<int>(graph_.terms.size());
    graph_.terms.push_back(any_term(term));
    node.sized.push_back({dice_.below(node.arguments.size()), dice_.one_in(2) ? 0 : dice_.below(4), term});
  }

  void change_free_size() {
    if (model_.free_sizes.empty() || dice_.one_in(8)) model_.free_sizes.push_back({"n", 1});
    FreeSize& size = dice_.pick(model_.free_sizes);
    size.example = dice_.changed(size.example);
  }

  void change_operands(Node& node) {
    const size_t earlier = &node - graph_.nodes.data();
    if (earlier == 0 || node.inputs.empty()) return;
    if (node.op->inputs.back().variadic && dice_.one_in(2)) node.inputs.push_back(any_operand(earlier));
    dice_.pick(node.inputs) = dice_.one_in(3) ? NodeOutput{} : any_operand(earlier);
  }

  void change_port() {
    Port& port = dice_.pick(model_.inputs.empty() ? model_.outputs : model_.inputs);
    dice_.one_in(8) ? void(port.dtype = any_dtype()) : change_list(port.shape);
  }

  // Changing a size wherever it occurs tends to leave the model valid.
  void replace_size() {
    std::vector<IntList*> lists;
    for (Port& port : model_.inputs) lists.push_back(&port.shape);
    for (StoredArray& array : model_.arrays) lists.push_back(&array.type.shape);
    for (Node& node : graph_.nodes) {
      for (Argument& argument : node.arguments) {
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
    std::vector<NodeOutput> operands;
    for (const InputInfo& input : op.inputs) {
      const NodeOutput given = operands.empty() ? graph_.results[0] : any_operand(graph_.nodes.size());
      operands.push_back(input.optional && dice_.one_in(2) ? NodeOutput{} : given);
    }
    if (op.random) operands.back() = append({&key_op, {int64_t{0}}});
    graph_.results[0] = append({&op, arguments, operands});
  }

  NodeOutput append(Node node) {
    graph_.nodes.push_back(std::move(node));
    return {static_cast<int>(graph_.nodes.size()) - 1, 0};
  }

  ModelGraph& model_;
  Dice& dice_;
  Variant& graph_;
};

}  // namespace nbla::fuzz
