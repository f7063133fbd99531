// What tests can do to the emulated device, and learn from it.
//
// NBLA_EMULATOR_FAIL makes calls fail, and may change while a program runs. It is a list such as
// "cudaMalloc:2,cudnnConvolutionForward:3000:1" of a function, the status that it gives and, if not always,
// how many times. "launch" stands for starting one of the plugin's own kernels.
//
// While NBLA_EMULATOR_DRY is 1, kernels are counted but do not run.
#pragma once

#include <cstdint>
#include <string_view>

namespace nbla::emulator {

// Counts a call, and gives the status that it must fail with, or 0.
int enter_call(std::string_view function);

void count(std::string_view event, int64_t times = 1);
bool is_dry();

}  // namespace nbla::emulator

// Starts each function of a library.
#define NBLA_LIBRARY_CALL(Status) \
  if (const int status = nbla::emulator::enter_call(__func__)) return static_cast<Status>(status)

extern "C" {
// A line "EVENT COUNT" for each function that was called, for "kernels", "kernels_in_graphs" and "bytes", and
// for each source file whose kernels were launched.
const char* nbla_emulator_counts();
}
