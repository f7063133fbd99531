// HDF5 files, as bytes in memory.
#pragma once

#include "utils/files/stored.hpp"

namespace nbla::utils::h5 {

bool is_h5(std::string_view bytes);

// Every dataset, by its path.
Named<core::Tensor> read_arrays(std::string_view bytes);

// A parameter is a dataset at the path of its name, with the attributes need_grad and index.
StoredParameters read_parameters(std::string_view bytes);
std::string write_parameters(const StoredParameters& parameters);

// Each parameter is a group, with a dataset for each array and one for the step count t.
StoredStates read_states(std::string_view bytes);
std::string write_states(const StoredStates& states);

}  // namespace nbla::utils::h5
