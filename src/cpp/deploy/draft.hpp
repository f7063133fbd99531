// Makes the contents of a .nbla file from graphs of variables that were built for several batch sizes.
#pragma once

#include <unordered_map>

#include "deploy/graph.hpp"
#include "graph/cg_variable.hpp"

namespace nbla::deploy {

using NamedVariables = std::vector<std::pair<std::string, CgVariablePtr>>;

class Draft {
 public:
  // Records the functions between the inputs and the outputs, and the present values of all other leaves.
  void add(int64_t batch_size, const NamedVariables& inputs, const NamedVariables& outputs);

  // Draws a line through the arguments of the first two graphs, and checks it against all. Raises if it
  // misses the third, or more than two of the rest. Those that it misses stay, for their own batch size.
  void free_batch_size();

  // The file is `head` and then the arrays.
  struct Contents {
    std::string head;
    std::vector<Tensor> arrays;
  };
  Contents contents() const;

 private:
  class Recorder;

  int64_t add_array(Tensor array);
  void merge_ports(std::vector<Port>& known, const std::vector<Port>& found, int64_t batch_size) const;

  Description description_;
  std::vector<Tensor> arrays_;
  std::unordered_multimap<uint64_t, int64_t> arrays_by_checksum_;
};

}  // namespace nbla::deploy
