#pragma once

namespace nbla::core {

// How far inference may round. docs/precision.md describes each.
enum class Precision { float32, bfloat16, int8 };

constexpr const char* precision_name(Precision precision) {
  constexpr const char* names[] = {"float32", "bfloat16", "int8"};
  return names[static_cast<int>(precision)];
}

}  // namespace nbla::core
