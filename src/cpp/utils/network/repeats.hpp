// Unrolling the loops of a network. docs/files.md describes them.
#pragma once

#include "utils/files/messages.hpp"

namespace nbla::utils {

// A copy without loops.
proto::Network unroll(const proto::Network& network);

// A section's list of parameters, in which one that is inside a loop is listed for each round.
Entries<proto::ParameterVariable> for_every_round(const Entries<proto::ParameterVariable>& entries,
                                                  const proto::Network& network);

// Does both to all of a model.
void expand_loops(proto::NNablaProtoBuf& model);

}  // namespace nbla::utils
