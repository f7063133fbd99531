// What all of nbla_utils uses of the core.
#pragma once

#include "core/names.hpp"

namespace nbla::utils {

using core::about, core::fail_to_find, core::listed, core::Named, core::Names, core::replaced;

}  // namespace nbla::utils
