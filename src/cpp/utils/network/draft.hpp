// A Network message with its loops unrolled and its names resolved. Any number of graphs are built from it.
#pragma once

#include "utils/network/functions.hpp"

namespace nbla::utils {

class Draft {
 public:
  // Variables and functions are known by their positions in the message. A list of variables has an entry for
  // each, which may be null.
  using Variables = std::vector<CgVariablePtr>;
  static constexpr int none = -1;

  // Raises for names that are missing or used twice, and for cycles.
  explicit Draft(const proto::Network& network);

  const proto::Network& message() const { return message_; }
  int find(const std::string& variable) const { return positions_.at(variable, "variable"); }
  bool is_parameter(int variable) const { return message_.variable(variable).type() == "Parameter"; }
  core::Shape shape(int variable) const { return shape_of(message_.variable(variable).shape()); }
  // The function that computes a variable, if any.
  int parent(int variable) const { return parents_[variable]; }

  // Marks `ends` and all that they are computed from, as far back as the variables in `given`.
  std::vector<bool> behind(const Names& ends, const Names& given = {}) const;

  // Adds the computed variables to `variables`, which has all the leaves. One that is there already stays,
  // and what leads only to it is not built.
  void build(Variables& variables, const BuildSettings& settings) const;

 private:
  struct Node {
    std::vector<int> inputs, outputs;
  };

  void add_node(proto::Function& function);
  std::vector<int> in_order(std::vector<int> last, const Variables& given) const;

  proto::Network message_;
  Named<int> positions_;
  std::vector<int> parents_;
  std::vector<bool> is_read_;
  std::vector<Node> nodes_;
};

}  // namespace nbla::utils
