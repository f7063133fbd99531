// Bad values that a kernel finds, such as an index out of range. It leaves them alone and makes a note, which
// becomes an error at the next synchronisation.
#pragma once

#include <cstdint>

#include "core/macros.hpp"

namespace nbla::cuda {

// In the device's memory. All zeros is no fault.
struct FaultRecord {
  struct Number {
    Number() = default;
    NBLA_INLINE explicit Number(int64_t number) : is_real(false), whole(number), real(0) {}
    NBLA_INLINE explicit Number(float number) : is_real(true), whole(0), real(number) {}

    bool is_real;
    int64_t whole;
    float real;
  };

  int64_t is_taken;
  int message;
  Number numbers[3];  // for the gaps in the message
};

// What a kernel needs to `report` one kind of fault.
struct Fault {
  FaultRecord* record;
  int message;
};

}  // namespace nbla::cuda
