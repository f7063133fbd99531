#include "model/graph.hpp"

#include "core/error.hpp"

namespace nbla::model {
namespace {

constexpr ArgumentInfo array_arguments[] = {{"index", ArgumentType::integer, 0, nullptr},
                                            {"shape", ArgumentType::integers, 0, nullptr},
                                            {"dtype", ArgumentType::integer, 0, nullptr}};
constexpr ArgumentInfo ramp_arguments[] = {{"dtype", ArgumentType::integer, 0, nullptr},
                                           {"shape", ArgumentType::integers, 0, nullptr},
                                           {"start", ArgumentType::integer, 0, nullptr},
                                           {"steps", ArgumentType::integers, 0, nullptr}};
constexpr ArgumentInfo seed_alone[] = {{"seed", ArgumentType::integer, 0, nullptr}};

void require_sound(bool condition, const char* fault) {
  if (!condition) fail(Exception::Kind::value, "it is damaged: {}", fault);
}

bool is_below(int64_t index, size_t end) { return index >= 0 && std::cmp_less(index, end); }

int count_of_numbers(const Argument& argument) {
  if (const auto* integers = std::get_if<IntList>(&argument)) return integers->size();
  if (const auto* reals = std::get_if<FloatList>(&argument)) return reals->size();
  return std::holds_alternative<int64_t>(argument) || std::holds_alternative<double>(argument);
}

// The first input that has a free size, and the axis.
std::pair<const Port*, int> place_of(int64_t index, const std::vector<Port>& inputs) {
  for (const Port& port : inputs) {
    const auto axis = std::ranges::find(port.shape, Port::free_size(index));
    if (axis != port.shape.end()) return {&port, static_cast<int>(axis - port.shape.begin())};
  }
  return {};
}

}  // namespace

const OpInfo input_op{.class_name = "@Input", .function_name = "input", .arguments = {array_arguments, 1}};
const OpInfo array_op{.class_name = "@Array", .function_name = "array", .arguments = array_arguments};
const OpInfo ramp_op{.class_name = "@Ramp", .function_name = "ramp", .arguments = ramp_arguments};
const OpInfo key_op{.class_name = "@Key", .function_name = "key", .arguments = seed_alone};

bool is_source(const OpInfo& op) { return op.class_name[0] == '@'; }

const OpInfo& find_node_op(std::string_view class_name) {
  for (const OpInfo* op : {&input_op, &array_op, &ramp_op, &key_op}) {
    if (class_name == op->class_name) return *op;
  }
  return find_op(class_name);
}

void Variant::schedule_terms(int free_size_count) {
  due.assign(nodes.size() + 1, {});
  std::vector<int64_t> turns;  // of each term, as an index into `due`
  const auto turn_of = [&](int64_t term) {
    require_sound(is_below(term, turns.size()), "an expression reads a term that is not there");
    return turns[term];
  };
  for (const Term& term : terms) {
    int64_t turn = 0;
    if (term.combines()) {
      turn = std::max(turn_of(term.first), turn_of(term.second));
    } else if (term.operation == Operation::guard) {
      require_sound(is_below(term.second, reasons.size()), "a guard has no reason");
      turn = turn_of(term.first);
    } else if (term.reads_node()) {
      require_sound(is_below(term.first, nodes.size()), "an expression measures a node that is not there");
      require_sound(is_below(term.second, INT32_MAX), "an expression measures an output that is not there");
      turn = term.first + 1;
    } else if (term.operation == Operation::free_size) {
      require_sound(is_below(term.first, free_size_count), "an expression reads a size that is not there");
    }
    due[turn].push_back(static_cast<int>(turns.size()));
    turns.push_back(turn);
  }
  for (int i = 0; i < std::ssize(nodes); ++i) {
    const Node& node = nodes[i];
    for (const auto [argument, element, term] : node.sized) {
      require_sound(is_below(argument, node.arguments.size()) &&
                        is_below(element, count_of_numbers(node.arguments[argument])),
                    "an expression stands for a number that is not there");
      // Which input or array a node stands for is no size.
      require_sound(argument > 0 || !is_source(*node.op), "an expression stands for an index");
      require_sound(turn_of(term) <= i, "an expression measures a later node");
    }
  }
}

Shape Port::shape_at(const Sizes& sizes) const {
  Shape result = shape;
  for (int64_t& size : result) size = is_free(size) ? sizes[index_of(size)] : size;
  return result;
}

bool Port::fits(const Shape& other, const Sizes& sizes) const {
  return std::ranges::equal(shape, other, [&](int64_t size, int64_t found) {
    return size == unknown || found == (is_free(size) ? sizes[index_of(size)] : size);
  });
}

bool ModelGraph::is_in_an_input(int free_size) const { return place_of(free_size, inputs).first; }

Sizes ModelGraph::example_sizes() const {
  Sizes sizes;
  for (const FreeSize& size : free_sizes) sizes.push_back(size.example);
  return sizes;
}

bool ModelGraph::try_to_find_sizes(std::span<const View> given, Sizes& sizes) const {
  if (given.size() != inputs.size()) return false;
  sizes.resize(free_sizes.size());
  for (int k = 0; k < std::ssize(sizes); ++k) {
    const auto [port, axis] = place_of(k, inputs);
    const Shape* shape = port ? &given[port - inputs.data()].shape : nullptr;
    sizes[k] = shape && axis < shape->ndim() ? (*shape)[axis] : free_sizes[k].example;
  }
  return std::ranges::equal(inputs, given,
                            [&](const Port& port, const View& x) { return port.fits(x.shape, sizes); });
}

void ModelGraph::find_sizes(std::span<const View> given, Sizes& sizes) const {
  if (try_to_find_sizes(given, sizes)) return;
  if (given.size() != inputs.size())
    fail(Exception::Kind::value, "the model takes {} inputs, got {}", inputs.size(), given.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = inputs[i];
    if (port.fits(given[i].shape, sizes)) continue;
    std::string remark;
    for (const int64_t size : port.shape) {
      const Port* decisive = Port::is_free(size) ? place_of(Port::index_of(size), inputs).first : &port;
      if (decisive == &port) continue;
      const int64_t k = Port::index_of(size);
      remark += core::format("; the input '{}' has {} = {}", decisive->name, free_sizes[k].name, sizes[k]);
    }
    fail(Exception::Kind::value, "the input '{}' must be {}, got shape {}{}", port.name, describe(port),
         given[i].shape, remark);
  }
}

std::string ModelGraph::describe(const Port& port) const {
  std::string sizes;
  for (const int64_t size : port.shape) {
    if (!sizes.empty()) sizes += ", ";
    if (Port::is_free(size))
      sizes += free_sizes[Port::index_of(size)].name;
    else
      sizes += size == Port::unknown ? "?" : core::to_text(size);
  }
  return core::format("{} ({}{})", port.dtype, sizes, port.shape.ndim() == 1 ? "," : "");
}

std::string ModelGraph::describe(const Sizes& sizes) const {
  std::string text;
  for (int k = 0; k < std::ssize(sizes); ++k) {
    text += core::format("{}{} = {}", k ? ", " : "", free_sizes[k].name, sizes[k]);
    if (const auto [port, axis] = place_of(k, inputs); port)
      text += core::format(" (axis {} of '{}')", axis, port->name);
  }
  return text;
}

}  // namespace nbla::model
