// Network messages as the core's declarations, and back with their loops unrolled.
#pragma once

#include "model/network/topology.hpp"
#include "utils/files/messages.hpp"

namespace nbla::utils {

// A copy without loops.
proto::Network unroll(const proto::Network& network);

// A message without loops, whose names and blocks of arguments have been checked.
struct CheckedNetwork {
  explicit CheckedNetwork(const proto::Network& network);

  const proto::Variable& variable(const std::string& name) const {
    return message.variable(topology.find(name));
  }

  proto::Network message;
  model::Topology topology;
};

// A section's list of parameters, in which one that is inside a loop is listed for each round.
Entries<proto::ParameterVariable> for_every_round(const Entries<proto::ParameterVariable>& entries,
                                                  const proto::Network& network);

// Unrolls each network of a model, and lists the parameters of its sections for each round.
void expand_loops(proto::NNablaProtoBuf& model);

}  // namespace nbla::utils
