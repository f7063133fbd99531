// Keeps a crash or a hang in another library from ending the program.
#pragma once

#include <optional>
#include <string>

#include "core/function_ref.hpp"

namespace nbla::utils {

// What `work` gives or throws in a child process; nothing if that crashes, or takes more than `seconds`.
// Where the system allows no child, this process does the work.
std::optional<std::string> run_isolated(core::FunctionRef<std::string()> work, unsigned seconds);

}  // namespace nbla::utils
