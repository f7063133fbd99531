// nbla::functions has every function of nbla.function_bases in Python, with the same arguments and defaults.
// An optional input that is absent is nullptr. Each function may also be given a Context first.
#pragma once

#include "api/generated_functions.hpp"
#include "nbla/computation_graph/computation_graph.hpp"

namespace nbla::functions {

class PoolingOpts {
  NBLA_OPTION(PoolingOpts, bool, ignore_border, true)
  NBLA_OPTION(PoolingOpts, OpInts, pad, OpInts::automatic())
  NBLA_OPTION(PoolingOpts, bool, channel_last, false)
  NBLA_OPTION(PoolingOpts, bool, including_pad, true)  // of an average
};

inline CgVariablePtr max_pooling(const CgVariablePtr& x, const OpInts& kernel, const OpInts& stride,
                                 const PoolingOpts& opts) {
  return max_pooling(x, kernel, stride, opts.ignore_border(), opts.pad(), opts.channel_last());
}
inline CgVariablePtr average_pooling(const CgVariablePtr& x, const OpInts& kernel, const OpInts& stride,
                                     const PoolingOpts& opts) {
  return average_pooling(x, kernel, stride, opts.ignore_border(), opts.pad(), opts.channel_last(),
                         opts.including_pad());
}
inline CgVariablePtr sum_pooling(const CgVariablePtr& x, const OpInts& kernel, const OpInts& stride,
                                 const PoolingOpts& opts) {
  return sum_pooling(x, kernel, stride, opts.ignore_border(), opts.pad(), opts.channel_last());
}

}  // namespace nbla::functions

namespace nbla {

inline CgVariablePtr operator+(const CgVariablePtr& a, const CgVariablePtr& b) {
  return functions::add2(a, b);
}
inline CgVariablePtr operator+(const CgVariablePtr& a, double b) { return functions::add_scalar(a, b); }
inline CgVariablePtr operator+(double a, const CgVariablePtr& b) { return functions::add_scalar(b, a); }
inline CgVariablePtr operator-(const CgVariablePtr& a, const CgVariablePtr& b) {
  return functions::sub2(a, b);
}
inline CgVariablePtr operator-(const CgVariablePtr& a, double b) { return functions::add_scalar(a, -b); }
inline CgVariablePtr operator-(double a, const CgVariablePtr& b) { return functions::r_sub_scalar(b, a); }
inline CgVariablePtr operator-(const CgVariablePtr& a) { return functions::mul_scalar(a, -1); }
inline CgVariablePtr operator*(const CgVariablePtr& a, const CgVariablePtr& b) {
  return functions::mul2(a, b);
}
inline CgVariablePtr operator*(const CgVariablePtr& a, double b) { return functions::mul_scalar(a, b); }
inline CgVariablePtr operator*(double a, const CgVariablePtr& b) { return functions::mul_scalar(b, a); }
inline CgVariablePtr operator/(const CgVariablePtr& a, const CgVariablePtr& b) {
  return functions::div2(a, b);
}
inline CgVariablePtr operator/(const CgVariablePtr& a, double b) { return functions::mul_scalar(a, 1 / b); }
inline CgVariablePtr operator/(double a, const CgVariablePtr& b) { return functions::r_div_scalar(b, a); }

// These make `a` a new variable. They do not write to the old one.
template <class T>
CgVariablePtr& operator+=(CgVariablePtr& a, const T& b) {
  return a = a + b;
}
template <class T>
CgVariablePtr& operator-=(CgVariablePtr& a, const T& b) {
  return a = a - b;
}
template <class T>
CgVariablePtr& operator*=(CgVariablePtr& a, const T& b) {
  return a = a * b;
}
template <class T>
CgVariablePtr& operator/=(CgVariablePtr& a, const T& b) {
  return a = a / b;
}

}  // namespace nbla
