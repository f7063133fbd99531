// The transpose of Extend as strided copies of boxes, in the memory of the host or of a device.
#pragma once

#include "core/function_ref.hpp"
#include "ops/base/op.hpp"
#include "schema/padding.hpp"

namespace nbla::ops {

// `add_box` does to += from, where `to` may show an element many times.
void unextend(const schema::Unextend& args, const View& x, const View& y,
              FunctionRef<void(const View& from, const View& to)> add_box);

}  // namespace nbla::ops
