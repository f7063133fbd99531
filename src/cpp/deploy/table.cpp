#include "deploy/table.hpp"

#include <cstring>

#include "core/error.hpp"

namespace nbla::deploy {
namespace {

// The numbers of argument types are stored, and so are those of dtypes, in the argument of Cast.
static_assert(static_cast<int>(ArgumentType::text) == 5 && static_cast<int>(DType::float64) == 11);

template <class T>
concept List = std::is_same_v<T, IntList> || std::is_same_v<T, FloatList>;

class Encoder {
 public:
  std::string run(const Description& description) {
    for (const Graph& graph : description.graphs) {
      for (const Node& node : graph.nodes) {
        if (std::ranges::find(ops_, node.op) == ops_.end()) ops_.push_back(node.op);
      }
    }
    put_list(description.inputs);
    put_list(description.outputs);
    put_list(description.arrays);
    put_list(ops_);
    put_list(description.graphs);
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
  void put(Operand operand) {
    put(int64_t{operand.node});
    put(int64_t{operand.output});
  }

  template <class T>
  void put_argument(const T& base, const T& per_sample) {
    if constexpr (std::is_same_v<T, bool>) {
      put(int64_t{base});
    } else if constexpr (List<T>) {
      put(int64_t{base.size()});
      for (int i = 0; i < base.size(); ++i) put_argument(base[i], per_sample[i]);
    } else {
      put(base);
      if constexpr (std::is_arithmetic_v<T>) put(per_sample);
    }
  }
  void put(const Node& node) {
    put(static_cast<int64_t>(std::ranges::find(ops_, node.op) - ops_.begin()));
    for (int i = 0; i < node.base.size(); ++i) {
      std::visit([&]<class T>(const T& base) { put_argument(base, std::get<T>(node.per_sample[i])); },
                 node.base[i]);
    }
    put_list(node.inputs);
  }
  void put(const Graph& graph) {
    put(graph.batch_size);
    put_list(graph.nodes);
    put_list(graph.results);
  }

  std::string bytes_;
  std::vector<const OpInfo*> ops_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view table) : rest_(table) {}

  Description run() {
    repeat([&] { result_.inputs.push_back(port(Port::batch)); });
    repeat([&] { result_.outputs.push_back(port(Port::unknown)); });
    repeat([&] { result_.arrays.push_back(array()); });
    repeat([&] { ops_.push_back(&op()); });
    repeat([&] { result_.graphs.push_back(graph()); });
    require(rest_.empty() && !result_.graphs.empty() && !result_.outputs.empty(), "its table is incomplete");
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
  Port port(int64_t least_size) {
    const Port port{text(), dtype(), shape(least_size)};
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

  void read_numbers(int64_t& base, int64_t& per_sample) {
    base = integer();
    per_sample = integer();
  }
  void read_numbers(double& base, double& per_sample) {
    base = std::bit_cast<double>(word());
    per_sample = std::bit_cast<double>(word());
  }
  template <class T>
  void read_argument(Node& node) {
    T base{}, per_sample{};
    if constexpr (std::is_same_v<T, bool>) {
      base = integer_in(0, 2);
    } else if constexpr (std::is_same_v<T, std::string>) {
      base = text();
    } else if constexpr (List<T>) {
      repeat([&] { read_numbers(base.emplace_back(), per_sample.emplace_back()); });
    } else {
      read_numbers(base, per_sample);
    }
    node.base.emplace_back(std::move(base));
    node.per_sample.emplace_back(std::move(per_sample));
  }

  Operand operand(const Graph& graph, bool optional) {
    const int64_t node = integer_in(optional ? Operand::absent : 0, std::ssize(graph.nodes));
    return {static_cast<int>(node), static_cast<int>(integer_in(0, INT32_MAX))};
  }

  Node node(const Graph& graph) {
    const OpInfo& op = *ops_[integer_in(0, std::ssize(ops_))];
    Node node(op, {});
    for (const ArgumentInfo& argument : op.arguments) {
      switch (argument.type) {
        case ArgumentType::boolean: read_argument<bool>(node); break;
        case ArgumentType::integer: read_argument<int64_t>(node); break;
        case ArgumentType::real: read_argument<double>(node); break;
        case ArgumentType::integers: read_argument<IntList>(node); break;
        case ArgumentType::reals: read_argument<FloatList>(node); break;
        case ArgumentType::text: read_argument<std::string>(node); break;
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
      const auto index = static_cast<uint64_t>(std::get<int64_t>(node.base[0]));
      require(index < (&op == &input_op ? result_.inputs.size() : result_.arrays.size()) &&
                  std::get<int64_t>(node.per_sample[0]) == 0,
              "a node stands for an input or array that is not there");
    }
    return node;
  }

  Graph graph() {
    Graph graph{integer_in(0, INT64_MAX)};
    repeat([&] { graph.nodes.push_back(node(graph)); });
    repeat([&] { graph.results.push_back(operand(graph, false)); });
    require(graph.results.size() == result_.outputs.size(), "a graph lacks a result for each output");
    return graph;
  }

  std::string_view rest_;
  Description result_;
  std::vector<const OpInfo*> ops_;
};

}  // namespace

std::string encode_table(const Description& description) { return Encoder().run(description); }

Description decode_table(std::string_view table) { return Decoder(table).run(); }

}  // namespace nbla::deploy
