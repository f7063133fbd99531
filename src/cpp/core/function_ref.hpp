#pragma once

#include <type_traits>
#include <utility>

#include "core/macros.hpp"

namespace nbla::core {

template <class Signature>
class FunctionRef;

// A borrowed callable. Unlike std::function it never allocates; it must not outlive what it refers to.
template <class Result, class... Args>
class FunctionRef<Result(Args...)> {
 public:
  template <class F>
    requires std::is_invocable_r_v<Result, const F&, Args...>
  NBLA_INLINE FunctionRef(const F& callable)
      : callable_(&callable), call_([](const void* f, Args... args) -> Result {
          return (*static_cast<const F*>(f))(std::forward<Args>(args)...);
        }) {}

  NBLA_INLINE Result operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  Result (*call_)(const void*, Args...);
};

}  // namespace nbla::core
