#include "deploy/graph.hpp"

#include "core/error.hpp"
#include "deploy/constants.hpp"

namespace nbla::deploy {
namespace {

constexpr ArgumentInfo array_arguments[] = {{"index", ArgumentType::integer, 0, nullptr},
                                            {"shape", ArgumentType::integers, 0, nullptr},
                                            {"dtype", ArgumentType::integer, 0, nullptr}};
constexpr ArgumentInfo ramp_arguments[] = {{"dtype", ArgumentType::integer, 0, nullptr},
                                           {"shape", ArgumentType::integers, 0, nullptr},
                                           {"start", ArgumentType::integer, 0, nullptr},
                                           {"steps", ArgumentType::integers, 0, nullptr}};
constexpr ArgumentInfo seed_alone[] = {{"seed", ArgumentType::integer, 0, nullptr}};

// Calls visit(number, other) on the numbers in the same places of two lists of arguments of one op.
template <class Visit>
void for_each_number(Arguments& arguments, const Arguments& others, const Visit& visit) {
  for (int i = 0; i < arguments.size(); ++i) {
    const auto visit_argument = [&]<class T>(T& argument) {
      const T& other = std::get<T>(others[i]);
      if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, double>) {
        visit(argument, other);
      } else if constexpr (std::is_same_v<T, IntList> || std::is_same_v<T, FloatList>) {
        for (int k = 0; k < std::min(argument.size(), other.size()); ++k) visit(argument[k], other[k]);
      }
    };
    std::visit(visit_argument, arguments[i]);
  }
}

int64_t along_line(int64_t start, int64_t slope, int64_t distance) {
  int64_t result;
  const bool overflows =
      __builtin_mul_overflow(slope, distance, &result) || __builtin_add_overflow(start, result, &result);
  NBLA_REQUIRE(!overflows, "a size overflows at this batch size");
  return result;
}
double along_line(double start, double slope, int64_t distance) {
  return slope == 0 ? start : start + slope * static_cast<double>(distance);
}

// Zero where no line of a sensible slope joins them.
template <class Number>
Number slope_between(Number from, Number to, int64_t distance) {
  const double slope = (static_cast<double>(to) - static_cast<double>(from)) / static_cast<double>(distance);
  return slope > -0x1p40 && slope < 0x1p40 ? static_cast<Number>(slope) : 0;
}

// Numbers are compared by their bits, so that NaN equals itself.
bool are_same(Arguments arguments, Arguments others) {
  bool same = true;
  for_each_number(arguments, others, [&](auto number, auto other) {
    same &= std::bit_cast<uint64_t>(number) == std::bit_cast<uint64_t>(other);
  });
  for (Arguments* list : {&arguments, &others})
    for_each_number(*list, *list, [](auto& number, auto) { number = 0; });
  return same && arguments == others;
}

bool is_constant(const Node& node) { return node.op == &array_op || node.op == &ramp_op; }

// A ramp takes no step along an axis of size 1.
Arguments canonical_arguments(const Node& node, int64_t batch_size) {
  Arguments arguments = node.arguments_at(batch_size);
  if (node.op != &ramp_op) return arguments;
  Ramp ramp = Ramp::from(arguments);
  for (int axis = 0; axis < ramp.steps.size(); ++axis) {
    if (ramp.type.shape[axis] == 1) ramp.steps[axis] = 0;
  }
  return ramp.arguments();
}

}  // namespace

const OpInfo input_op{.class_name = "@Input", .function_name = "input", .arguments = {array_arguments, 1}};
const OpInfo array_op{.class_name = "@Array", .function_name = "array", .arguments = array_arguments};
const OpInfo ramp_op{.class_name = "@Ramp", .function_name = "ramp", .arguments = ramp_arguments};
const OpInfo key_op{.class_name = "@Key", .function_name = "key", .arguments = seed_alone};

const OpInfo& find_node_op(std::string_view class_name) {
  for (const OpInfo* op : {&input_op, &array_op, &ramp_op, &key_op}) {
    if (class_name == op->class_name) return *op;
  }
  return find_op(class_name);
}

Node::Node(const OpInfo& info, Arguments arguments, std::vector<Operand> operands)
    : op(&info), base(std::move(arguments)), per_sample(base), inputs(std::move(operands)) {
  for_each_number(per_sample, base, [](auto& slope, auto) { slope = 0; });
}

Arguments Node::arguments_at(int64_t batch_size) const {
  Arguments arguments = base;
  for_each_number(arguments, per_sample,
                  [&](auto& number, auto slope) { number = along_line(number, slope, batch_size); });
  return arguments;
}

Shape Port::shape_at(int64_t batch_size) const {
  Shape result = shape;
  std::ranges::replace(result, batch, batch_size);
  return result;
}

bool Port::fits(const Shape& other, int64_t batch_size) const {
  return std::ranges::equal(shape, other, [&](int64_t size, int64_t found) {
    return size == unknown || found == (size == batch ? batch_size : size);
  });
}

std::string to_text(const Port& port) {
  std::string shape = to_text(port.shape);
  for (size_t place; (place = shape.find('-')) != std::string::npos;)
    shape.replace(place, 2, shape[place + 1] == '1' ? "N" : "?");
  return to_text(port.dtype) + " " + shape;
}

const Graph& Description::graph_for(int64_t batch_size) const {
  const auto found = std::ranges::find_if(graphs, [&](const Graph& graph) {
    return graph.batch_size == batch_size || graph.batch_size == Graph::any_batch_size;
  });
  if (found == graphs.end())
    fail(Exception::Kind::value, "the model was compiled for the batch size {}, got {}", batch_sizes(),
         batch_size);
  return *found;
}

bool Description::has_batch_axis() const {
  return std::ranges::any_of(inputs, [](const Port& input) { return input.shape.contains(Port::batch); });
}

int64_t Description::least_batch_size() const {
  return std::max<int64_t>(std::ranges::min_element(graphs, {}, &Graph::batch_size)->batch_size, 1);
}

std::string Description::batch_sizes() const {
  std::string text;
  for (const Graph& graph : graphs) {
    if (graph.batch_size == Graph::any_batch_size) return "any";
    text += (text.empty() ? "" : " or ") + core::to_text(graph.batch_size);
  }
  return text;
}

Graph line_through(const Graph& first, const Graph& second) {
  Graph general = first;
  general.batch_size = Graph::any_batch_size;
  for (size_t i = 0; i < std::min(first.nodes.size(), second.nodes.size()); ++i) {
    Node& node = general.nodes[i];
    if (node.op != second.nodes[i].op) break;
    node.per_sample = node.base;
    for_each_number(node.per_sample, second.nodes[i].base, [&](auto& number, auto other) {
      number = slope_between(number, other, second.batch_size - first.batch_size);
    });
    // Which input or array a node stands for is no size, and nor is a dtype.
    if (node.op == &input_op || is_constant(node)) node.per_sample[0] = int64_t{0};
    node.base = node.arguments_at(-first.batch_size);
  }
  return general;
}

std::string difference(const Graph& general, const Graph& exact) {
  constexpr const char* other_functions = "the graph has other functions";
  for (size_t i = 0; i < std::min(general.nodes.size(), exact.nodes.size()); ++i) {
    const Node &expected = general.nodes[i], &found = exact.nodes[i];
    const bool same_function = expected.op == found.op && expected.inputs == found.inputs;
    if (same_function && are_same(canonical_arguments(expected, exact.batch_size), found.base)) continue;
    if (is_constant(expected) && is_constant(found))
      return core::format("a constant of shape {} has other values", std::get<IntList>(found.base[1]));
    if (!same_function) return other_functions;
    return core::format("the arguments of {} are out of proportion to it", found.op->function_name);
  }
  return general.nodes.size() == exact.nodes.size() && general.results == exact.results ? ""
                                                                                        : other_functions;
}

}  // namespace nbla::deploy
