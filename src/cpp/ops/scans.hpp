// From the calls of the ops that run along an axis to what their kernels take.
#pragma once

#include "kernels/lines.hpp"
#include "ops/base/op.hpp"
#include "schema/accumulation.hpp"

namespace nbla::ops {

inline kernels::Scan describe_scan(const schema::Recurrence& args, const Call& call) {
  return {call.in[0].data(), call.has(1) ? call.in[1].data() : nullptr, true, args.reverse};
}

inline kernels::Scan describe_scan(const schema::CumSum& args, const Call& call) {
  return {nullptr, call.in[0].data(), args.exclusive, args.reverse};
}

inline kernels::Scan describe_scan(const schema::CumProd& args, const Call& call) {
  return {call.in[0].data(), nullptr, args.exclusive, args.reverse};
}

}  // namespace nbla::ops
