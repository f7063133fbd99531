// Every source file in kernels/ is compiled once for each instruction set, with NBLA_ISA naming the
// namespace that it must define its functions in. The rest of the library calls them through dispatchers.
//
// Such a file takes pointers and sizes, never standard containers, and calls inline functions from outside
// its namespace only if they are NBLA_INLINE or trivial: the linker keeps one copy of a shared function,
// and it may be the AVX-512 one.
#pragma once

#include "core/integers.hpp"
#include "core/macros.hpp"

namespace nbla::core {
enum class Isa;
Isa active_isa();
}  // namespace nbla::core

namespace nbla::kernels {

using namespace core;

template <class Signature>
struct Dispatcher;

template <class Result, class... Args>
struct Dispatcher<Result(Args...)> {
  Result (*versions[3])(Args...);  // in the order of core::Isa

  NBLA_INLINE Result operator()(Args... args) const {
    return versions[static_cast<int>(active_isa())](args...);
  }
};

}  // namespace nbla::kernels

// NBLA_KERNEL(name, Result(Args...)) declares `name` in each instruction set's namespace, and the
// dispatcher `nbla::kernels::name`. One kernel calls another of its own instruction set directly.
#define NBLA_DECLARE_IN(isa, name) \
  namespace isa {                  \
  name##_signature name;           \
  }

#if defined(__x86_64__)
#define NBLA_KERNEL(name, ...)                         \
  using name##_signature = __VA_ARGS__;                \
  NBLA_DECLARE_IN(baseline, name)                      \
  NBLA_DECLARE_IN(avx2, name)                          \
  NBLA_DECLARE_IN(avx512, name)                        \
  inline constexpr Dispatcher<name##_signature> name { \
    {                                                  \
      baseline::name, avx2::name, avx512::name         \
    }                                                  \
  }
#else
#define NBLA_KERNEL(name, ...)                         \
  using name##_signature = __VA_ARGS__;                \
  NBLA_DECLARE_IN(baseline, name)                      \
  inline constexpr Dispatcher<name##_signature> name { \
    {                                                  \
      baseline::name                                   \
    }                                                  \
  }
#endif
