// The commands of nbla-native. Each follows its namesake in nbla/cli, and the tests compare the two.
#pragma once

#include "cli/native/flags.hpp"

namespace nbla::native {

extern const Command dump_command, infer_command, train_command;

}  // namespace nbla::native
