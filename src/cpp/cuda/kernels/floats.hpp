#pragma once

#include "core/tensor.hpp"
#include "cuda/block.cuh"
#include "ops/base/chain_storage.hpp"

namespace nbla::cuda {

// A pointer to elements of float32, float16 or bfloat16. All threads take the same branch.
class Floats {
 public:
  Floats() = default;
  explicit Floats(const core::View& view)
      : start_(view.bytes()),
        is_float16_(view.dtype == core::DType::float16),
        is_bfloat16_(view.dtype == ops::bfloat16_bits) {}

  NBLA_DEVICE Floats operator+(int64_t count) const {
    Floats moved = *this;
    moved.start_ += count * (is_float16_ || is_bfloat16_ ? sizeof(uint16_t) : sizeof(float));
    return moved;
  }

  NBLA_DEVICE float operator[](int64_t i) const {
    if (is_bfloat16_) return hardware::from_bfloat16(as<uint16_t>()[i]);
    return is_float16_ ? hardware::from_float16(as<uint16_t>()[i]) : as<float>()[i];
  }

  NBLA_DEVICE void set(int64_t i, float value) const {
    if (is_float16_) {
      as<uint16_t>()[i] = hardware::to_float16(value);
    } else if (is_bfloat16_) {
      as<uint16_t>()[i] = hardware::to_bfloat16(value);
    } else {
      as<float>()[i] = value;
    }
  }

 private:
  template <class T>
  NBLA_DEVICE T* as() const {
    return reinterpret_cast<T*>(start_);
  }

  char* start_;
  bool is_float16_, is_bfloat16_;
};

}  // namespace nbla::cuda
