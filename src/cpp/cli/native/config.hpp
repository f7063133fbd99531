// What infer and train share: the model that --config and --param name.
#pragma once

#include "cli/native/flags.hpp"
#include "utils/sections/project.hpp"

namespace nbla::native {

constexpr Flag config_flag{'c', "config", "FILE", "the model: an .nntxt, .nnp or .protobuf file"};
constexpr Flag param_flag{'p', "param", "FILE", "a file of parameters, which replace the model's own"};

// With its loops unrolled.
utils::ModelContent read_config(const Flags& flags);

// Seeds the random functions, and initialises the parameters that have no values.
utils::Project activate(utils::ModelContent model, const Flags& flags, uint32_t seed);

}  // namespace nbla::native
