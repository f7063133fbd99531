// A chain as source code for NVRTC. The formulas write it themselves, by running on symbols.
#pragma once

#include <string>
#include <vector>

#include "cuda/kernels/chain_form.hpp"

namespace nbla::cuda {

class ChainSource {
 public:
  explicit ChainSource(const ops::Chain& chain);

  // Equal for the kernels whose members are. The formulas' numbers are arguments, so they make no difference.
  std::string key(const ChainForm& form) const;
  // The source of a Form's members, for ChainWalk.
  std::string members(const ChainForm& form) const;
  // The bytes of that ChainWalk.
  std::string argument(const ChainLaunch& launch) const;

 private:
  int values_;
  std::string statements_;
  std::vector<float> numbers_;
};

// From the members of one form, or of a reduction's and its tail's.
std::string kernel_source(const std::vector<std::string>& forms, size_t argument_bytes);

}  // namespace nbla::cuda
