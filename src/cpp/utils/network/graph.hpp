// One use of a network: its variables, which are built when asked for, and again after a change.
#pragma once

#include "utils/network/functions.hpp"
#include "utils/network/repeats.hpp"
#include "utils/network/weights.hpp"

namespace nbla::utils {

// Graphs share the values of the parameters and nothing else.
class NetworkGraph {
 public:
  NetworkGraph(std::shared_ptr<const CheckedNetwork> network, Weights& weights, ContextPtr context);

  const CheckedNetwork& network() const { return *network_; }
  const ContextPtr& context() const { return settings_.context; }

  // A variable that was put in place of one with a batch axis overrules the size that was set.
  int64_t batch_size() const;
  // -1 stands for the network's own.
  void set_batch_size(int64_t size);
  void replace(const std::string& name, CgVariablePtr variable);
  bool is_replaced(const std::string& name) const { return replacements_.find(name); }
  // Only these parameters get gradients.
  void train_only(const Names& parameters);
  void set_epoch(int64_t epoch);

  const CgVariablePtr& variable(const std::string& name);

 private:
  void build();
  const CgVariablePtr& leaf(const proto::Variable& declared, int64_t batch_size);

  std::shared_ptr<const CheckedNetwork> network_;
  BuildSettings settings_;
  Named<CgVariablePtr> leaves_;  // an input outlasts a build that leaves its shape as it is
  Named<CgVariablePtr> replacements_;
  Named<CgVariablePtr> built_;  // empty if out of date
};

}  // namespace nbla::utils
