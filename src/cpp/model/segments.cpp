#include "model/segments.hpp"

#include <map>
#include <unordered_map>

#include "ops/base/op.hpp"

namespace nbla::model {
namespace {

// This bounds the memory that a damaged file can ask for.
constexpr int64_t most_repeated_nodes = 1 << 24;

std::vector<bool> find_value_shaped(const Variant& variant) {
  std::unordered_map<const OpInfo*, bool> known;
  std::vector<bool> found;
  for (const Node& node : variant.nodes) {
    if (!is_source(*node.op) && !known.contains(node.op)) {
      try {
        known.emplace(node.op, make_op(*node.op, node.arguments)->kind() == Op::Kind::value_shaped);
      } catch (const Exception&) {
        // Binding reports bad arguments, unless expressions replace them.
      }
    }
    found.push_back(known.contains(node.op) && known.at(node.op));
  }
  return found;
}

// The segment of each node and term: the first in which all that it reads is known.
class SegmentPlacement {
 public:
  explicit SegmentPlacement(const Variant& variant)
      : is_value_shaped(find_value_shaped(variant)),
        of_term(variant.terms.size()),
        variant_(variant),
        reads_element_(variant.terms.size()) {
    for (size_t turn = 0; turn < variant.due.size(); ++turn) {
      for (const int term : variant.due[turn]) place_term(term);
      if (turn < variant.nodes.size()) place_node(variant.nodes[turn]);
    }
  }

  // Whether a term is read off a value once its segment has run.
  bool is_observed(int term) const {
    const auto& [operation, node, output, index] = variant_.terms[term];
    return operation == Operation::element || (operation == Operation::axis && is_value_shaped[node]);
  }

  const std::vector<bool> is_value_shaped;
  std::vector<int> of_node, of_term;
  int segment_count = 1;

 private:
  int first_to_know(int64_t term) const { return of_term[term] + is_observed(static_cast<int>(term)); }

  void place_term(int index) {
    const Term& term = variant_.terms[index];
    if (term.combines()) {
      of_term[index] = std::max(first_to_know(term.first), first_to_know(term.second));
      reads_element_[index] = reads_element_[term.first] || reads_element_[term.second];
    } else if (term.operation == Operation::guard) {
      of_term[index] = first_to_know(term.first);
      if (reads_element_[term.first]) earliest_ = std::max(earliest_, of_term[index]);
    } else if (term.reads_node()) {
      of_term[index] = of_node[term.first];
      reads_element_[index] = term.operation == Operation::element;
    }
    segment_count = std::max(segment_count, of_term[index] + 1);
  }

  void place_node(const Node& node) {
    int segment = earliest_;
    for (const NodeOutput input : node.inputs) {
      if (input) segment = std::max(segment, of_node[input.node] + is_value_shaped[input.node]);
    }
    for (const SizedNumber& number : node.sized) segment = std::max(segment, first_to_know(number.term));
    of_node.push_back(segment);
    segment_count = std::max(segment_count, segment + 1);
  }

  const Variant& variant_;
  std::vector<bool> reads_element_;  // of each term
  // A guard on an element chooses a branch, so the nodes after it wait until it has been checked.
  int earliest_ = 0;
};

// Works out what passes between the segments.
class SegmentLinker {
 public:
  SegmentLinker(const Variant& variant, std::vector<Segment>& segments)
      : variant_(variant),
        placement_(variant),
        segments_(segments),
        last_listed_in_(variant.nodes.size(), -1),
        term_last_entered_(variant.terms.size(), -1),
        term_leaves_(variant.terms.size()) {}

  // Gives the number of slots.
  int run() {
    segments_.resize(placement_.segment_count);
    list_nodes();
    list_terms();
    for (const NodeOutput result : variant_.results) add_slot(result);
    for (int index = 0; index < std::ssize(segments_); ++index) link(index);
    for (int slot = static_cast<int>(variant_.results.size()); slot < std::ssize(slots_); ++slot)
      segments_[slots_[slot].last_reader].released_slots.push_back(slot);
    return static_cast<int>(slots_.size());
  }

 private:
  struct Slot {
    int last_reader = -1, last_entered = -1;  // segments
  };

  void list_nodes() {
    std::vector<bool> varies;
    for (int i = 0; i < std::ssize(variant_.nodes); ++i) {
      const Node& node = variant_.nodes[i];
      Segment& segment = segments_[placement_.of_node[i]];
      if (placement_.is_value_shaped[i])
        segment.value_shaped.push_back({i});
      else
        segment.nodes.push_back(i);
      varies.push_back(node.op == &input_op || node.op == &key_op || placement_.is_value_shaped[i] ||
                       std::ranges::any_of(node.inputs, [&](NodeOutput x) { return x && varies[x.node]; }));
      is_repeatable_.push_back(!varies[i] || is_source(*node.op));
    }
  }

  void list_terms() {
    for (int turn = 0; turn < std::ssize(variant_.due); ++turn) {
      for (const int term : variant_.due[turn]) {
        Segment& segment = segments_[placement_.of_term[term]];
        if (placement_.is_observed(term))
          segment.observed.push_back({term, 0});
        else if (!variant_.terms[term].is_plain_number())
          segment.terms.push_back({turn, term});
      }
    }
  }

  int add_slot(NodeOutput operand) {
    const CarriedValue carried{operand, static_cast<int>(slots_.size())};
    slots_.emplace_back();
    slot_of_.try_emplace({operand.node, operand.output}, carried.slot);
    Segment& maker = segments_[placement_.of_node[operand.node]];
    if (placement_.is_value_shaped[operand.node]) {
      std::ranges::lower_bound(maker.value_shaped, operand.node, {}, &ValueShapedNode::node)
          ->outputs.push_back(carried);
    } else {
      maker.leaving.push_back(carried);
    }
    return carried.slot;
  }

  int read_slot(NodeOutput operand, int reader) {
    const auto found = slot_of_.find({operand.node, operand.output});
    const int slot = found == slot_of_.end() ? add_slot(operand) : found->second;
    slots_[slot].last_reader = reader;
    return slot;
  }

  // A plan that is found in the cache binds nothing, so it must remember the term.
  void keep_term(int64_t term) {
    if (term_leaves_[term] || variant_.terms[term].is_plain_number() ||
        placement_.is_observed(static_cast<int>(term))) {
      return;
    }
    term_leaves_[term] = true;
    segments_[placement_.of_term[term]].leaving_terms.push_back(static_cast<int>(term));
  }

  void read_term(int64_t term, int reader) {
    if (placement_.of_term[term] == reader || variant_.terms[term].is_plain_number()) return;
    keep_term(term);
    if (std::exchange(term_last_entered_[term], reader) != reader)
      segments_[reader].entering_terms.push_back(static_cast<int>(term));
  }

  void read_operand(NodeOutput operand, int reader) {
    if (!operand || last_listed_in_[operand.node] == reader) return;
    if (is_repeatable_[operand.node]) {
      if (++repeated_nodes_ > most_repeated_nodes)
        fail(Exception::Kind::value, "the model's segments repeat more than {} nodes", most_repeated_nodes);
      last_listed_in_[operand.node] = reader;
      return segments_[reader].nodes.push_back(operand.node);
    }
    const int slot = read_slot(operand, reader);
    if (std::exchange(slots_[slot].last_entered, reader) != reader)
      segments_[reader].entering.push_back({operand, slot});
  }

  void link(int index) {
    Segment& segment = segments_[index];
    for (const int node : segment.nodes) last_listed_in_[node] = index;
    for (size_t i = 0; i < segment.nodes.size(); ++i) {  // It grows by the repeated nodes.
      const Node& node = variant_.nodes[segment.nodes[i]];
      for (const NodeOutput input : node.inputs) read_operand(input, index);
      for (const SizedNumber& number : node.sized) read_term(number.term, index);
      if (node.op == &input_op)
        segment.inputs.push_back(static_cast<int>(std::get<int64_t>(node.arguments[0])));
    }
    std::ranges::sort(segment.nodes);
    for (const DueTerm due : segment.terms) {
      const Term& term = variant_.terms[due.term];
      if (term.combines() || term.operation == Operation::guard) read_term(term.first, index);
      if (term.combines()) read_term(term.second, index);
    }
    for (ValueShapedNode& shaped : segment.value_shaped) {
      const Node& node = variant_.nodes[shaped.node];
      for (const NodeOutput input : node.inputs)
        shaped.input_slots.push_back(input ? read_slot(input, index) : ValueShapedNode::absent);
      for (const SizedNumber& number : node.sized) keep_term(number.term);
    }
    for (ObservedTerm& observed : segment.observed) {
      const Term& term = variant_.terms[observed.term];
      observed.slot = read_slot({static_cast<int>(term.first), static_cast<int>(term.second)}, index);
    }
  }

  const Variant& variant_;
  const SegmentPlacement placement_;
  std::vector<Segment>& segments_;
  std::vector<bool> is_repeatable_;     // of each node
  std::vector<int> last_listed_in_;     // a segment for each node
  std::vector<int> term_last_entered_;  // a segment for each term
  std::vector<bool> term_leaves_;
  std::vector<Slot> slots_;
  std::map<std::pair<int, int>, int> slot_of_;  // by node and output
  int64_t repeated_nodes_ = 0;
};

}  // namespace

Segmentation::Segmentation(const Variant& variant) { slot_count = SegmentLinker(variant, segments).run(); }

}  // namespace nbla::model
