// Where the leaves of a network get their values: from initializers, generators and batches of data.
#pragma once

#include "core/shape.hpp"

namespace nbla::model {

// `scale` times: 1 for Constant; 0, 1, ... for Range; a standard Normal draw; or a Uniform one from -1 to 1.
struct Distribution {
  std::string law;
  double scale = 1;
};

Distribution initializer_distribution(const std::string& parameter, const core::Shape& shape,
                                      const std::string& type, double multiplier);
Distribution generator_distribution(const std::string& type, double multiplier);

// Raises unless reshaping is all that a batch needs: a sample is flat on one side, or only axes of 1 differ.
void require_batch_fits(const std::string& input, const core::Shape& wanted, const std::string& column,
                        const core::Shape& found);

}  // namespace nbla::model
