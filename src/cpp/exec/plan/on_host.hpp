#pragma once

#include "ops/base/op.hpp"

namespace nbla::exec::plan {

// A kernel for a device's memory that brings its inputs to the host, runs the KernelOp `op` there, and sends
// the results back. So a plan stays in one arena even where the device lacks a kernel.
ops::OpPtr on_host(ops::OpPtr op);

}  // namespace nbla::exec::plan
