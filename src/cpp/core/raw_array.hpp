// An array's elements as a C++ program sees them: through a plain pointer.
#pragma once

#include "core/error.hpp"
#include "core/tensor.hpp"

namespace nbla {

// The types of elements, under the names that nnabla's programs use.
class dtypes {
 public:
  static constexpr core::DType BOOL = core::DType::boolean, BYTE = core::DType::int8,
                               UBYTE = core::DType::uint8, SHORT = core::DType::int16,
                               USHORT = core::DType::uint16, INT = core::DType::int32,
                               UINT = core::DType::uint32, LONG = core::DType::int64,
                               ULONG = core::DType::uint64, LONGLONG = LONG, ULONGLONG = ULONG,
                               HALF = core::DType::float16, FLOAT = core::DType::float32,
                               DOUBLE = core::DType::float64;

  constexpr dtypes(core::DType dtype) : dtype_(dtype) {}
  constexpr operator core::DType() const { return dtype_; }

 private:
  core::DType dtype_;
};

template <class Element>
constexpr dtypes get_dtype() {
  using T = std::remove_cv_t<Element>;
  static_assert(sizeof(T) <= 8 && (std::is_arithmetic_v<T> || std::is_same_v<T, core::Half>),
                "an array holds numbers of at most 64 bits");
  if constexpr (std::is_same_v<T, bool>) {
    return dtypes::BOOL;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr core::DType integers[][2] = {{dtypes::UBYTE, dtypes::BYTE},
                                           {dtypes::USHORT, dtypes::SHORT},
                                           {dtypes::UINT, dtypes::INT},
                                           {dtypes::ULONG, dtypes::LONG}};
    return integers[std::countr_zero(sizeof(T))][std::is_signed_v<T>];
  } else {
    return sizeof(T) == 2 ? dtypes::HALF : sizeof(T) == 4 ? dtypes::FLOAT : dtypes::DOUBLE;
  }
}

// Elements of one type, in logical order. It belongs to the NdArray that it came from.
class Array {
 public:
  dtypes dtype() const { return elements_.dtype; }
  int64_t size() const { return elements_.shape.count(); }

  template <class T = void>
  const T* const_pointer() const {
    if constexpr (!std::is_void_v<T>) {
      const core::DType asked = get_dtype<T>();
      NBLA_REQUIRE(asked == elements_.dtype, "the array holds {}, so it has no pointer to {}",
                   elements_.dtype, asked);
    }
    return static_cast<const T*>(static_cast<const void*>(elements_.bytes()));
  }
  template <class T = void>
  T* pointer() {
    return const_cast<T*>(const_pointer<T>());
  }

 private:
  friend class NdArray;

  core::Tensor elements_;
  bool is_copy_ = false;  // of the NdArray's contents, rather than their very memory
};

}  // namespace nbla
