// Expressions over sizes. A graph keeps all of its expressions in one list of terms, and each term reads only
// those before it, so no evaluation recurses.
#pragma once

#include <cstdint>
#include <variant>

namespace nbla::model {

// Files store these by number, so new ones go at the end.
enum class Operation {
  integer,    // `first`
  real,       // the double whose bits are `first`
  free_size,  // the model's free size number `first`
  axis,       // the size of the axis `third` of the output `second` of the node `first`
  guard,      // refuses the sizes if the term `first` is zero, with the graph's reason number `second`
  // These combine the terms `first` and `second`, by Python's rules.
  add,
  subtract,
  multiply,
  floor_divide,
  remainder,
  minimum,
  maximum,
  divide,
  power,
  equal,
  less,
  floor,  // of `first` alone; `second` is the same term
  // The element number `third`, in logical order, of the output `second` of the node `first`. Only a run
  // tells.
  element,
};
constexpr int operation_count = static_cast<int>(Operation::element) + 1;

struct Term {
  Operation operation;
  int64_t first = 0, second = 0, third = 0;

  bool is_plain_number() const { return operation == Operation::integer || operation == Operation::real; }
  bool reads_node() const { return operation == Operation::axis || operation == Operation::element; }
  bool combines() const { return operation >= Operation::add && operation <= Operation::floor; }
};

using Number = std::variant<int64_t, double>;

// These raise on overflow, on a division by zero, and for a result that is no real number.
Number combine(Operation operation, Number first, Number second);
int64_t truncated(Number number);

double as_real(Number number);

}  // namespace nbla::model
