// Model files that have been loaded: their sections, their parameters, and networks ready to be built.
#pragma once

#include "utils/files/model.hpp"
#include "utils/network/graph.hpp"

namespace nbla::utils {

class Project {
 public:
  // Initializers and shuffles start from `seed`.
  explicit Project(const Context& context, uint32_t seed = 0);

  // If it raises, nothing has changed. Data sets are also looked for beside `path`, unless that is empty.
  void add(ModelContent model, const std::string& path = "");

  const proto::NNablaProtoBuf& message() const { return model_.message; }
  const Named<StoredStates>& states() const { return model_.states; }
  uint32_t seed() const { return seed_; }
  // A relative name is tried in the working folder, and then beside the model files.
  std::string locate(const std::string& name) const;

  std::shared_ptr<NetworkGraph> graph(const std::string& network);
  // Those of all networks, so any that have no values yet are initialised.
  const Weights& weights();
  // The sections, with the parameters as they are now.
  ModelContent snapshot() { return {message(), weights().stored(), {}, {}}; }

 private:
  ContextPtr context_;
  uint32_t seed_;
  ModelContent model_;  // its parameters have gone to weights_
  Weights weights_;
  Named<std::shared_ptr<const CheckedNetwork>> networks_;
  Names folders_;
};

}  // namespace nbla::utils
