// A variant is cut wherever a shape or a guard waits for values: after an op whose shape depends on them, and
// after a value whose elements a term reads. Each segment is bound once those before it have run. The cuts
// are the same at all sizes.
#pragma once

#include "model/graph.hpp"

namespace nbla::model {

// A value that outlives its segment. A run keeps it in a numbered slot.
struct CarriedValue {
  NodeOutput operand;
  int slot;
};

// A node whose op cannot be planned, since its shapes depend on values.
struct ValueShapedNode {
  static constexpr int absent = -1;

  int node;
  std::vector<int> input_slots = {};
  std::vector<CarriedValue> outputs = {};  // those that something reads
};

// An element of a carried value, or an axis of a value-shaped node's output.
struct ObservedTerm {
  int term, slot;
};

struct DueTerm {
  int turn;  // as in Variant::due
  int term;
};

struct Segment {
  // What is bound and planned, in order. Nodes that no input's values reach, such as weights, are repeated in
  // each segment that reads them.
  std::vector<int> nodes;
  std::vector<DueTerm> terms;  // all but plain numbers

  // These alone decide the plan, with the free sizes in the first segment.
  std::vector<int> inputs;  // of the model
  std::vector<CarriedValue> entering;
  std::vector<int> entering_terms;

  std::vector<CarriedValue> leaving;  // the plan's results
  std::vector<int> leaving_terms;

  // What follows the plan, in this order.
  std::vector<ValueShapedNode> value_shaped;
  std::vector<ObservedTerm> observed;
  std::vector<int> released_slots;
};

struct Segmentation {
  explicit Segmentation(const Variant& variant);

  // If not, there is one segment, whose plan's results are the model's.
  bool reads_values() const {
    return segments.size() > 1 || !segments[0].value_shaped.empty() || !segments[0].observed.empty();
  }

  std::vector<Segment> segments;
  int slot_count;  // the first slots hold the model's results
};

}  // namespace nbla::model
