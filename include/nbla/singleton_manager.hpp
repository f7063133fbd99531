// The settings that hold for the whole process. Any thread may read or change them.
#pragma once

#include "core/context.hpp"

namespace nbla {

// The context of functions that are called without one.
class GlobalContext {
 public:
  Context get_current_context() const;
  void set_current_context(const Context& context) const;
};

// Whether each function runs as soon as it is called.
class AutoForward {
 public:
  bool get_auto_forward() const;
  void set_auto_forward(bool on) const;
};

class SingletonManager {
 public:
  // SingletonManager::get<GlobalContext>()->set_current_context(ctx)
  template <class Singleton>
  static Singleton* get() {
    static Singleton instance;
    return &instance;
  }

  // Puts the context and auto-forward back as they were at the start, and gives cached memory back to the
  // system. Variables that still exist stay usable. A program need not call it before it ends.
  static void clear();
};

}  // namespace nbla
