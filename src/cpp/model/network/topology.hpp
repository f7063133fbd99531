// Which function of a network reads and writes which variable, and what follows from that for its sections.
#pragma once

#include "model/network/repeats.hpp"

namespace nbla::model {

// Variables go by name, and are listed in the order of their declarations. Functions go by position.
class Topology {
 public:
  using Names = core::Names;
  static constexpr int none = -1;

  // `network` has no loops. Raises for names that are missing or used twice, and for cycles.
  explicit Topology(const Declarations& network);

  int find(const std::string& variable) const { return positions_.at(variable, "variable"); }
  // The function that computes a variable, if any.
  int parent(const std::string& variable) const { return variables_[find(variable)].parent; }

  // Where the network ends: at each of `stops`, and at the unread results that come after no stop.
  Names ends(const Names& stops = {}) const;
  // `ends` and all that they are computed from, as far back as the variables in `given`.
  Names ancestors(const Names& ends, const Names& given = {}) const;
  // The functions among those, each after its sources.
  std::vector<int> order(const Names& ends, const Names& given = {}) const;
  // The variables that those functions read or write, with `ends`. A network can be cut down to them.
  Names touched(const Names& ends, const Names& given) const;

  // What an executor, optimizer or monitor needs for its `results`. `sources` are what it feeds or generates.
  Names needed_by_section(const Names& results, const Names& sources) const;
  // Raises if one of `needed` is an input without a source.
  void require_sources(const Names& needed, const Names& sources) const;
  // Raises for settings that an executor of this network cannot follow.
  void check_executor(const std::string& name, const std::string& repeat_evaluation_type,
                      bool need_back_propagation) const;

 private:
  struct Edge {
    std::string name;
    bool is_parameter;
    bool is_read = false;
    int parent = none;
  };
  struct Vertex {
    std::string name, type;
    std::vector<int> inputs = {}, outputs = {};
  };
  using Marks = std::vector<bool>;  // by variable

  void add_function(const Declaration& function);
  std::vector<int> sorted(const std::vector<int>& last, const Marks& given) const;
  Marks marked(const Names& variables) const;
  Names names_of(const Marks& marks) const;

  core::Named<int> positions_;
  std::vector<Edge> variables_;
  std::vector<Vertex> functions_;
  std::vector<int> order_;  // of all functions
};

}  // namespace nbla::model
