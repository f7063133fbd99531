#pragma once

#include <string>

#include "core/error.hpp"
#include "core/synced_array.hpp"

namespace nbla::core {

// Makes every read of `array` fail with `reason`, until the array is given values.
inline void mark_missing(SyncedArray& array, std::string reason) {
  struct Missing : Recipe {
    explicit Missing(std::string text) : reason(std::move(text)) {}
    void materialize() override { NBLA_FAIL("{}", reason); }
    std::string reason;
  };
  array.defer(std::make_shared<Missing>(std::move(reason)), array.dtype());
}

}  // namespace nbla::core
