// The model graph: a pure function, as a list of ops whose arguments may be expressions of its free sizes.
#pragma once

#include "core/tensor.hpp"
#include "model/terms.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::model {

using namespace ops;

// A value for each free size of a model.
using Sizes = std::vector<int64_t>;

// An output of an earlier node.
struct NodeOutput {
  static constexpr int absent = -1;

  int node = absent;
  int output = 0;

  explicit operator bool() const { return node != absent; }
  bool operator==(const NodeOutput&) const = default;
};

// Four ops exist only here. Their values come from outside the graph.
extern const OpInfo input_op;  // (index): one of the model's inputs
extern const OpInfo array_op;  // (index, shape, dtype): one of its arrays, broadcast and converted
extern const OpInfo ramp_op;   // (dtype, shape, start, steps): see Ramp
extern const OpInfo key_op;    // (seed): the key of a random draw, another at each run

bool is_source(const OpInfo& op);
// One of those four, or a registered op.
const OpInfo& find_node_op(std::string_view class_name);

// A number among a node's arguments that is the value of a term.
struct SizedNumber {
  int argument;
  int element;  // of a list, and else 0
  int term;
};

struct Node {
  const OpInfo* op;
  Arguments arguments;
  std::vector<NodeOutput> inputs = {};
  std::vector<SizedNumber> sized = {};
};

// The model for all the sizes that pass its guards.
struct Variant {
  std::vector<Node> nodes;
  std::vector<NodeOutput> results;  // one for each output of the model
  std::vector<Term> terms;
  std::vector<std::string> reasons;  // what each guard asks for

  // Checks the terms, and works out `due`. It must follow any change to the nodes or terms.
  void schedule_terms(int free_size_count);
  // Entry 0 has the terms that follow from the free sizes alone, and entry i + 1 those that wait for node i.
  std::vector<std::vector<int>> due;
};

struct FreeSize {
  std::string name;
  int64_t example;  // all the examples together are sizes that the model takes
};

// An input or output of a model.
struct Port {
  // Only an output can have a size that is unknown until it has been computed.
  static constexpr int64_t unknown = -1;
  // In `shape`, the free size k is -2 - k.
  static constexpr int64_t free_size(int64_t index) { return -2 - index; }
  static constexpr bool is_free(int64_t size) { return size < unknown; }
  static constexpr int64_t index_of(int64_t free_size) { return -2 - free_size; }

  std::string name;
  DType dtype;
  Shape shape;

  Shape shape_at(const Sizes& sizes) const;
  bool fits(const Shape& other, const Sizes& sizes) const;
};

struct StoredArray {
  TensorType type;
  uint64_t checksum;
};

// All of a model but the elements of its arrays.
struct ModelGraph {
  std::vector<FreeSize> free_sizes;
  std::vector<Port> inputs, outputs;
  std::vector<StoredArray> arrays;
  std::vector<Variant> variants;  // the first whose guards hold is the one for some sizes

  // A size that no input has is always its example.
  bool is_in_an_input(int free_size) const;
  Sizes example_sizes() const;
  // Reads the sizes off the inputs, or raises and names one that does not fit. A run must not allocate, so
  // `sizes` is the caller's.
  void find_sizes(std::span<const View> given, Sizes& sizes) const;
  bool try_to_find_sizes(std::span<const View> given, Sizes& sizes) const;

  // Such as "float32 (batch, ?, 3)".
  std::string describe(const Port& port) const;
  // Such as "batch = 2 (axis 0 of 'x'), length = 7 (axis 1 of 'x')".
  std::string describe(const Sizes& sizes) const;
};

}  // namespace nbla::model
