#pragma once

#include "core/dtype.hpp"
#include "core/layout.hpp"
#include "core/storage.hpp"

namespace nbla::core {

struct TensorType {
  Shape shape;
  DType dtype = DType::float32;

  int64_t bytes() const { return shape.count() * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

// Elements in memory that somebody else keeps alive. This is what a kernel's caller works with.
struct View : Layout {
  DType dtype = DType::float32;
  void* base = nullptr;
  Device* device = nullptr;  // whose memory it is

  View() = default;
  View(Layout layout, DType type, void* memory, Device* place = nullptr)
      : Layout(std::move(layout)), dtype(type), base(memory), device(place) {}

  // The element at index (0, 0, ...).
  template <class T = float>
  T* data() const {
    return static_cast<T*>(base) + offset;
  }
  char* bytes() const { return static_cast<char*>(base) + offset * size_of(dtype); }

  View with(Layout layout) const { return {std::move(layout), dtype, base, device}; }
};

// A view that keeps its memory alive. Copies share the elements; see Storage for who may write them.
struct Tensor : View {
  Storage storage;

  Tensor() = default;
  Tensor(Layout layout, DType type, Storage owner)
      : View(std::move(layout), type, owner.memory(), owner.device()), storage(std::move(owner)) {}

  // New memory, not yet written. `layout` must be dense.
  static Tensor empty(Layout layout, DType dtype, Device* device = nullptr);
  // One element, broadcast.
  static Tensor filled(const Shape& shape, DType dtype, double value);

  explicit operator bool() const { return static_cast<bool>(storage); }
  Tensor with(Layout layout) const { return {std::move(layout), dtype, storage}; }

  // Each of these copies only if it must. All but `on` stay on the tensor's device.
  Tensor on(Device* other) const;
  Tensor as(DType type) const;
  Tensor contiguous() const;
  Tensor reshaped(const Shape& other) const;
  Tensor stable() const;  // safe from writes through exposed storage

  Tensor copy(const AxisOrder& order, DType type) const;
};

}  // namespace nbla::core
