#pragma once

#include "core/thread_pool.hpp"

namespace nbla::core {

// Any worker may be handed any task. So each takes in advance the `Scratch` that other threads have needed.
// Pages that it never touches cost nothing.
void foresee_scratch();

}  // namespace nbla::core
