#pragma once

namespace nbla::core {

// The address of the name that `Exception::blame` was last given on this thread, or null. Forgets it.
const char* take_last_blamed();

}  // namespace nbla::core
