// The one kernel that can run any chain. Its values are in local memory, so it is slower than a compiled one.
#pragma once

#include "cuda/gpu.hpp"
#include "cuda/kernels/chain_form.hpp"

namespace nbla::cuda {

// A chain of formulas (ops/base/chain.hpp) as a plain value.
struct ChainProgram {
  static constexpr int most_operands = 6, argument_alignment = 8;

  struct Instruction {
    uint16_t code;       // which formula, and its value or which gradient
    uint16_t arguments;  // where its struct starts
    uint8_t operands[most_operands];
  };

  // False if the chain is too long.
  bool encode(const Chain& chain);

  int count = 0;
  Instruction instructions[ChainForm::most_instructions] = {};
  alignas(argument_alignment) char arguments[1024] = {};
};

void interpret_chain(Gpu& gpu, const ChainProgram& program, const ChainLaunch& launch);

}  // namespace nbla::cuda
