// What a .nbla file holds: a pure function, as a list of ops whose arguments may grow with the batch size.
#pragma once

#include "core/tensor.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::deploy {

using namespace ops;

// An output of an earlier node.
struct Operand {
  static constexpr int absent = -1;

  int node = absent;
  int output = 0;

  explicit operator bool() const { return node != absent; }
  bool operator==(const Operand&) const = default;
};

// Four ops exist only here. Their values come from outside the graph.
extern const OpInfo input_op;  // (index): one of the model's inputs
extern const OpInfo array_op;  // (index, shape, dtype): one of its arrays, broadcast and converted
extern const OpInfo ramp_op;   // (dtype, shape, start, steps): see Ramp
extern const OpInfo key_op;    // (seed): the key of a random draw, another at each run

// One of those four, or a registered op.
const OpInfo& find_node_op(std::string_view class_name);

// Each number in an argument is `base + per_sample * batch_size`. Flags and texts have only a base.
struct Node {
  Node(const OpInfo& info, Arguments arguments, std::vector<Operand> operands = {});

  Arguments arguments_at(int64_t batch_size) const;

  const OpInfo* op;
  Arguments base, per_sample;
  std::vector<Operand> inputs;
};

struct Graph {
  static constexpr int64_t any_batch_size = 0;

  int64_t batch_size;
  std::vector<Node> nodes = {};
  std::vector<Operand> results = {};  // one for each output of the model
};

// An input or output of a model.
struct Port {
  // Sizes that are not fixed. Only an output can have one that is unknown until it has been computed.
  static constexpr int64_t batch = -1, unknown = -2;

  std::string name;
  DType dtype;
  Shape shape;

  Shape shape_at(int64_t batch_size) const;
  bool fits(const Shape& other, int64_t batch_size) const;
};

// Such as "float32 (N, ?, 3)".
std::string to_text(const Port& port);

struct StoredArray {
  TensorType type;
  uint64_t checksum;
};

// All of a model but the elements of its arrays.
struct Description {
  std::vector<Port> inputs, outputs;
  std::vector<StoredArray> arrays;
  std::vector<Graph> graphs;  // the first that suits a batch size is the one for it

  const Graph& graph_for(int64_t batch_size) const;
  // False if the inputs have the same shapes in every run.
  bool has_batch_axis() const;
  int64_t least_batch_size() const;
  // Such as "any", or "1 or 8".
  std::string batch_sizes() const;
};

// The graph whose arguments lie on the line through those of two others. Where they differ in more than
// that, it agrees with the first alone.
Graph line_through(const Graph& first, const Graph& second);

// Empty if `general` at the batch size of `exact` is that graph. Otherwise it says what differs.
std::string difference(const Graph& general, const Graph& exact);

}  // namespace nbla::deploy
