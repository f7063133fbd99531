// All that the generated argument structs need. They are used from formulas on down.
#pragma once

#include <memory>
#include <string>

#include "core/shape.hpp"

namespace nbla::ops {
class Op;
struct OpInfo;
using OpPtr = std::shared_ptr<const Op>;
}  // namespace nbla::ops

namespace nbla::solvers {
struct RuleInfo;
}  // namespace nbla::solvers
