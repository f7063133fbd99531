// The parameters of a ParameterDirectory, to and from the files of nn.save_parameters and nn.load_parameters.
// Names are relative to the directory. Each function gives true, or throws nbla::Exception.
#pragma once

#include "nbla/parametric_functions.hpp"

namespace nbla::utils {

// Parameters that exist are overwritten in place, so graphs that are already built see the new values. If one
// does not fit, nothing changes. The file may be .h5, .protobuf, .nnp or .nntxt.
bool load_parameters(ParameterDirectory parameters, const std::string& filename);
// The same from the bytes of such a file.
bool load_parameters_h5(ParameterDirectory parameters, const void* buffer, size_t size);
bool load_parameters_pb(ParameterDirectory parameters, const void* buffer, size_t size);

// An earlier file of that name stays whole until the new one is complete.
bool save_parameters(ParameterDirectory parameters, const std::string& filename);
// Into memory. `size` gives the room in `buffer`, and becomes the length of the file. With a null `buffer`,
// that is all that happens.
bool save_parameters_h5(ParameterDirectory parameters, void* buffer, unsigned int& size);
bool save_parameters_pb(ParameterDirectory parameters, void* buffer, unsigned int& size);

}  // namespace nbla::utils
