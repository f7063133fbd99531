// Makes a model graph from graphs of variables, and from what was noted of their sizes while they were built.
#pragma once

#include <unordered_map>

#include "graph/cg_variable.hpp"
#include "model/graph.hpp"

namespace nbla::model {

using NamedVariables = std::vector<std::pair<std::string, CgVariablePtr>>;

struct CapturedProgram {
  NamedVariables inputs, outputs;
  // As a variant's, except that a term measures `measured[first]`, and its `second` is unused.
  std::vector<Term> terms;
  std::vector<std::string> reasons;
  std::vector<CgVariablePtr> measured;
  std::unordered_map<const CgFunction*, std::vector<SizedNumber>> sized_arguments;
  // For a leaf whose shape has expressions. The `element` of each is the axis.
  std::unordered_map<const NdArray*, std::vector<SizedNumber>> sized_leaves;
};

class Capture {
 public:
  // Records the functions between the inputs and the outputs, and the present values of all other leaves.
  // The ports of the first program become those of the model, with the shapes that they have there.
  void add_variant(const CapturedProgram& program);

  // What a variant makes of some sizes: the shapes of its results, or else the reason of the guard that
  // fails. A result that only a run can size has Port::unknown on each axis. A shape rule's refusal is
  // thrown.
  struct Trial {
    static constexpr int passed = -1;

    int reason = passed;
    std::vector<Shape> shapes = {};
  };
  Trial try_sizes(int variant, const Sizes& sizes) const;

  // The caller fills in the free sizes before the first variant, and the ports' shapes before a trial.
  ModelGraph graph;
  std::vector<Tensor> arrays;

  // For a graph that is only to be read, by an exporter that lists all its faults at once. It then describes
  // the next forward pass, with opaque functions, without state, and with zeros for a leaf without values.
  bool takes_anything = false;
  // For each node of the last variant: the CgFunction or the leaf's NdArray that it stands for, or null.
  std::vector<const void*> origins;

 private:
  class Recorder;

  int64_t add_array(Tensor array);

  std::unordered_multimap<uint64_t, int64_t> arrays_by_checksum_;
};

}  // namespace nbla::model
