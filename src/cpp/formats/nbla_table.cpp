#include "formats/nbla_table.hpp"

#include <cstring>

#include "core/error.hpp"

namespace nbla::model {
namespace {

// The numbers of argument types are stored, and so are those of dtypes, in the argument of Cast.
static_assert(static_cast<int>(ArgumentType::text) == 5 && static_cast<int>(DType::float64) == 11);

template <class T>
concept List = std::is_same_v<T, IntList> || std::is_same_v<T, FloatList>;

class Encoder {
 public:
  std::string run(const ModelGraph& graph) {
    for (const Variant& variant : graph.variants) {
      for (const Node& node : variant.nodes) {
        if (std::ranges::find(ops_, node.op) == ops_.end()) ops_.push_back(node.op);
      }
    }
    put_list(graph.free_sizes);
    put_list(graph.inputs);
    put_list(graph.outputs);
    put_list(graph.arrays);
    put_list(ops_);
    put_list(graph.variants);
    return std::move(bytes_);
  }

 private:
  // The sign becomes the lowest bit. Each byte holds seven bits, the lowest first, and whether more follow.
  void put(int64_t number) {
    uint64_t bits = static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63);
    for (; bits >= 0x80; bits >>= 7) bytes_.push_back(static_cast<char>(bits | 0x80));
    bytes_.push_back(static_cast<char>(bits));
  }
  void put_word(uint64_t word) { bytes_.append(reinterpret_cast<const char*>(&word), sizeof word); }
  void put(double number) { put_word(std::bit_cast<uint64_t>(number)); }
  void put(const std::string& text) {
    put(static_cast<int64_t>(text.size()));
    bytes_ += text;
  }
  void put_list(const auto& items) {
    put(static_cast<int64_t>(items.size()));
    for (const auto& item : items) put(item);
  }

  void put(const FreeSize& size) {
    put(size.name);
    put(size.example);
  }
  void put(const Port& port) {
    put(port.name);
    put(to_text(port.dtype));
    put_list(port.shape);
  }
  void put(const StoredArray& array) {
    put(to_text(array.type.dtype));
    put_list(array.type.shape);
    put_word(array.checksum);
  }
  void put(const ArgumentInfo& argument) {
    put(std::string(argument.name));
    put(static_cast<int64_t>(argument.type));
  }
  void put(const OpInfo* op) {
    put(std::string(op->class_name));
    put_list(op->arguments);
  }
  void put(NodeOutput operand) {
    put(int64_t{operand.node});
    put(int64_t{operand.output});
  }

  template <class T>
  void put_argument(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      put(int64_t{value});
    } else if constexpr (List<T>) {
      put_list(value);
    } else {
      put(value);
    }
  }
  void put(SizedNumber number) {
    for (const int64_t field : {number.argument, number.element, number.term}) put(field);
  }
  void put(const Node& node) {
    put(static_cast<int64_t>(std::ranges::find(ops_, node.op) - ops_.begin()));
    for (const Argument& argument : node.arguments)
      std::visit([&](const auto& value) { put_argument(value); }, argument);
    put_list(node.inputs);
    put_list(node.sized);
  }
  void put(const Term& term) {
    for (const int64_t field : {static_cast<int64_t>(term.operation), term.first, term.second, term.third})
      put(field);
  }
  void put(const Variant& variant) {
    put_list(variant.nodes);
    put_list(variant.results);
    put_list(variant.terms);
    put_list(variant.reasons);
  }

  std::string bytes_;
  std::vector<const OpInfo*> ops_;
};

// Version 1 had one free size, N. Each number was a pair (a, b) for a + b N, and a variant was for one N or
// any.
class Decoder {
 public:
  Decoder(std::string_view table, uint64_t version) : rest_(table), is_version_1_(version == 1) {}

  ModelGraph run() {
    if (is_version_1_)
      result_.free_sizes.push_back({"N", INT64_MAX});
    else
      repeat([&] { result_.free_sizes.push_back({text(), integer_in(0, INT64_MAX)}); });
    repeat([&] { result_.inputs.push_back(port(true)); });
    repeat([&] { result_.outputs.push_back(port(false)); });
    repeat([&] { result_.arrays.push_back(array()); });
    repeat([&] { ops_.push_back(&op()); });
    repeat([&] { result_.variants.push_back(variant()); });
    require(rest_.empty() && !result_.variants.empty() && !result_.outputs.empty(),
            "its table is incomplete");
    if (is_version_1_) explain_batch_sizes();
    return std::move(result_);
  }

 private:
  static void require(bool condition, const char* fault) {
    if (!condition) fail(Exception::Kind::value, "it is damaged: {}", fault);
  }

  std::string_view take(int64_t size) {
    require(size >= 0 && size <= std::ssize(rest_), "its table is incomplete");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }
  int64_t integer() {
    uint64_t bits = 0;
    for (int shift = 0;; shift += 7) {
      require(shift < 64, "a number is too long");
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      bits |= uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
    }
  }
  int64_t integer_in(int64_t begin, int64_t end) {
    const int64_t number = integer();
    require(number >= begin && number < end, "a number is out of range");
    return number;
  }
  uint64_t word() {
    uint64_t bits;
    std::memcpy(&bits, take(sizeof bits).data(), sizeof bits);
    return bits;
  }
  std::string text() {
    const std::string_view bytes = take(integer());
    require(bytes.find('\0') == bytes.npos, "a text has a zero byte");
    return std::string(bytes);
  }
  // Reads a count, and then so many items.
  void repeat(const auto& read_item) {
    constexpr int64_t most_items = 1 << 24;
    for (int64_t left = integer_in(0, most_items + 1); left > 0; --left) read_item();
  }

  DType dtype() {
    const std::string name = text();
    for (int i = 0; i < dtype_count; ++i) {
      if (name == to_text(static_cast<DType>(i))) return static_cast<DType>(i);
    }
    fail(Exception::Kind::value, "it uses the dtype {}, which this nbla lacks. Use a newer nbla", name);
  }
  Shape shape(int64_t least) {
    Shape sizes;
    repeat([&] { sizes.push_back(integer_in(least, INT64_MAX)); });
    return sizes;
  }
  Port port(bool is_input) {
    Port port{text(), dtype(), shape(Port::free_size(std::ssize(result_.free_sizes) - 1))};
    for (int64_t& size : port.shape) {
      if (is_version_1_ && size < 0) size = size == -1 ? Port::free_size(0) : Port::unknown;
      require(!is_input || size != Port::unknown, "a number is out of range");
    }
    Shape least = port.shape;
    std::ranges::replace_if(least, [](int64_t size) { return size < 0; }, 1);
    least.validate();
    return port;
  }
  StoredArray array() {
    const DType type = dtype();
    const Shape sizes = shape(0);
    sizes.validate();
    return {{sizes, type}, word()};
  }

  const OpInfo& op() {
    const OpInfo& info = find_node_op(text());
    size_t count = 0;
    bool same = true;
    repeat([&] {
      const std::string name = text();
      const int64_t type = integer();
      same = same && count < info.arguments.size() && name == info.arguments[count].name &&
             type == static_cast<int64_t>(info.arguments[count].type);
      ++count;
    });
    if (!same || count != info.arguments.size())
      fail(Exception::Kind::value, "its op {} has other arguments than that of this nbla", info.class_name);
    return info;
  }

  static int add_term(Variant& variant, Term term) {
    variant.terms.push_back(term);
    return static_cast<int>(variant.terms.size()) - 1;
  }

  template <class T>
  T number() {
    if constexpr (std::is_same_v<T, double>) return std::bit_cast<double>(word());
    return static_cast<T>(integer());
  }
  // The next number of the node's next argument.
  template <class T>
  T argument_number(Variant& variant, Node& node, int element) {
    const T base = number<T>(), slope = is_version_1_ ? number<T>() : 0;
    if (slope == 0) return base;
    const auto constant = [&](T value) {
      return add_term(variant, {std::is_integral_v<T> ? Operation::integer : Operation::real,
                                std::bit_cast<int64_t>(value)});
    };
    const int growth = add_term(variant, {Operation::multiply, constant(slope), batch_term});
    node.sized.push_back(
        {node.arguments.size(), element, add_term(variant, {Operation::add, constant(base), growth})});
    return base;
  }
  template <class T>
  void read_argument(Variant& variant, Node& node) {
    T value{};
    if constexpr (std::is_same_v<T, bool>) {
      value = integer_in(0, 2);
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = text();
    } else if constexpr (List<T>) {
      repeat([&] { value.push_back(argument_number<typename T::value_type>(variant, node, value.size())); });
    } else {
      value = argument_number<T>(variant, node, 0);
    }
    node.arguments.emplace_back(std::move(value));
  }

  int index() { return static_cast<int>(integer_in(0, INT32_MAX)); }

  NodeOutput operand(const Variant& graph, bool optional) {
    const int64_t node = integer_in(optional ? NodeOutput::absent : 0, std::ssize(graph.nodes));
    return {static_cast<int>(node), index()};
  }

  Node node(Variant& graph) {
    const OpInfo& op = *ops_[integer_in(0, std::ssize(ops_))];
    Node node{&op, {}};
    for (const ArgumentInfo& argument : op.arguments) {
      switch (argument.type) {
        case ArgumentType::boolean: read_argument<bool>(graph, node); break;
        case ArgumentType::integer: read_argument<int64_t>(graph, node); break;
        case ArgumentType::real: read_argument<double>(graph, node); break;
        case ArgumentType::integers: read_argument<IntList>(graph, node); break;
        case ArgumentType::reals: read_argument<FloatList>(graph, node); break;
        case ArgumentType::text: read_argument<std::string>(graph, node); break;
      }
    }
    const bool variadic = !op.inputs.empty() && op.inputs.back().variadic;
    repeat([&] {
      require(variadic || node.inputs.size() < op.inputs.size(), "a node has too many inputs");
      node.inputs.push_back(operand(graph, op.input(static_cast<int>(node.inputs.size())).optional));
    });
    require(node.inputs.size() >= op.inputs.size(), "a node has too few inputs");
    require(!op.random || (node.inputs.back() && graph.nodes[node.inputs.back().node].op == &key_op),
            "a random op has no key");
    if (&op == &input_op || &op == &array_op) {
      const auto source = static_cast<uint64_t>(std::get<int64_t>(node.arguments[0]));
      require(source < (&op == &input_op ? result_.inputs.size() : result_.arrays.size()),
              "a node stands for an input or array that is not there");
    }
    if (!is_version_1_) repeat([&] { node.sized.push_back({index(), index(), index()}); });
    return node;
  }

  Term term() {
    return {static_cast<Operation>(integer_in(0, operation_count)), integer(), integer(), integer()};
  }

  // A variant of version 1 starts with its batch size, or 0 for any from 1 on.
  void read_batch_size(Variant& variant) {
    const int64_t size = integer_in(0, INT64_MAX);
    add_term(variant, {Operation::free_size, 0});
    const int bound = add_term(variant, {Operation::integer, size});
    const int condition = add_term(variant, {size ? Operation::equal : Operation::less, bound, batch_term});
    add_term(variant, {Operation::guard, condition, 0});
    variant.reasons.emplace_back();
    batch_sizes_.push_back(size);
    result_.free_sizes[0].example = std::min(result_.free_sizes[0].example, std::max<int64_t>(size, 1));
  }

  void explain_batch_sizes() {
    std::string listed;
    for (const int64_t size : batch_sizes_) listed += (listed.empty() ? "" : " or ") + core::to_text(size);
    const bool takes_any = std::ranges::count(batch_sizes_, 0) > 0;
    for (Variant& variant : result_.variants)
      variant.reasons[0] = takes_any ? "N must be at least 1" : "it was compiled for N = " + listed;
  }

  Variant variant() {
    Variant variant;
    if (is_version_1_) read_batch_size(variant);
    repeat([&] { variant.nodes.push_back(node(variant)); });
    repeat([&] { variant.results.push_back(operand(variant, false)); });
    require(variant.results.size() == result_.outputs.size(), "a graph lacks a result for each output");
    if (!is_version_1_) {
      repeat([&] { variant.terms.push_back(term()); });
      repeat([&] { variant.reasons.push_back(text()); });
    }
    variant.schedule_terms(static_cast<int>(result_.free_sizes.size()));
    return variant;
  }

  static constexpr int batch_term = 0;  // N, in a variant of version 1

  std::string_view rest_;
  bool is_version_1_;
  ModelGraph result_;
  std::vector<const OpInfo*> ops_;
  std::vector<int64_t> batch_sizes_;  // of version 1's variants
};

}  // namespace

std::string encode_table(const ModelGraph& graph) { return Encoder().run(graph); }

ModelGraph decode_table(std::string_view table, uint64_t version) { return Decoder(table, version).run(); }

}  // namespace nbla::model
