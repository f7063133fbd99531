// Arrays as files hold them.
#pragma once

#include "core/tensor.hpp"
#include "utils/common.hpp"

namespace nbla::utils {

struct StoredParameter {
  core::Tensor values;
  bool need_grad = false;
};
using StoredParameters = Named<StoredParameter>;

// What a solver keeps for one parameter.
struct StoredState {
  Named<core::Tensor> arrays;
  int64_t t = 0;
};
using StoredStates = Named<StoredState>;

}  // namespace nbla::utils
