#pragma once

#include "core/layout.hpp"

namespace nbla::ops {

// Python's slices, on the last axes.
core::Layout sliced(core::Layout layout, const core::IntList& starts, const core::IntList& stops,
                    const core::IntList& steps);

}  // namespace nbla::ops
