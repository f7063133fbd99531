#include "model/constants.hpp"

#include <cmath>

#include "core/error.hpp"
#include "io/npy.hpp"

namespace nbla::model {

using io::bytes_of;

Tensor without_repeats(Tensor array) {
  array = array.contiguous();
  for (int axis = 0; axis < array.shape.ndim() && array.shape.count() > 0; ++axis) {
    if (array.shape[axis] == 1) continue;
    const int64_t step = array.shape.count(axis + 1, array.shape.ndim()) * size_of(array.dtype);
    const int64_t block = step * array.shape[axis];
    std::string_view rest = bytes_of(array);
    while (!rest.empty() && rest.substr(0, block - step) == rest.substr(step, block - step))
      rest.remove_prefix(block);
    if (rest.empty()) array = array.with(array.sliced(axis, 0, 1)).contiguous();
  }
  return array.stable();
}

Tensor in_narrowest_dtype(const Tensor& array) {
  const Tensor start = array.with(Layout::dense({std::min<int64_t>(array.shape.count(), 64)}));
  for (const DType dtype : {DType::int8, DType::uint8, DType::float16}) {
    const auto survives = [&](const Tensor& x) { return bytes_of(x.as(dtype).as(x.dtype)) == bytes_of(x); };
    if (size_of(dtype) < size_of(array.dtype) && survives(start) && survives(array)) return array.as(dtype);
  }
  return array;
}

DType dtype_numbered(const Argument& number) {
  const int64_t index = std::get<int64_t>(number);
  NBLA_REQUIRE(index >= 0 && index < dtype_count, "there is no dtype with the number {}", index);
  return static_cast<DType>(index);
}

std::optional<Ramp> Ramp::of(const Tensor& array) {
  if (array.shape.count() == 0) return std::nullopt;
  const auto element = [&](int64_t offset) {
    return visit_dtype(array.dtype, [&]<class T>(T) { return convert<double>(array.data<T>()[offset]); });
  };
  const auto is_whole = [](double number) {
    return std::abs(number) < 0x1p40 && number == std::trunc(number);
  };
  if (!is_whole(element(0))) return std::nullopt;
  Ramp ramp{{array.shape, array.dtype}, static_cast<int64_t>(element(0)), {}};
  for (int axis = 0; axis < array.shape.ndim(); ++axis) {
    const double step = array.shape[axis] == 1 ? 0 : element(array.strides[axis]) - element(0);
    if (!is_whole(step)) return std::nullopt;
    ramp.steps.push_back(static_cast<int64_t>(step));
  }
  // Its first elements rule out nearly every other array, without the memory for all of the ramp.
  for (int64_t offset = 0; offset < std::min<int64_t>(array.shape.count(), 1024); ++offset) {
    double expected = element(0);
    for (int axis = 0; axis < array.shape.ndim(); ++axis) {
      const int64_t index = offset / array.shape.count(axis + 1, array.shape.ndim()) % array.shape[axis];
      expected += static_cast<double>(index * ramp.steps[axis]);
    }
    if (element(offset) != expected) return std::nullopt;
  }
  return bytes_of(ramp.values()) == bytes_of(array) ? std::optional(ramp) : std::nullopt;
}

Ramp Ramp::from(const Arguments& arguments) {
  const Ramp ramp{{std::get<IntList>(arguments[1]), dtype_numbered(arguments[0])},
                  std::get<int64_t>(arguments[2]),
                  std::get<IntList>(arguments[3])};
  NBLA_REQUIRE(ramp.steps.size() == ramp.type.shape.ndim(), "it must have a step for each axis");
  return ramp;
}

Arguments Ramp::arguments() const {
  return {static_cast<int64_t>(type.dtype), IntList(type.shape), start, steps};
}

Tensor Ramp::values() const {
  const Tensor numbers = Tensor::empty(Layout::dense(type.shape), DType::int64);
  if (type.shape.count() == 0) return numbers.as(type.dtype);
  // Unsigned sums wrap around. Each axis repeats all that lies inside it, one step higher.
  uint64_t* const elements = numbers.data<uint64_t>();
  elements[0] = start;
  for (int axis = type.shape.ndim() - 1; axis >= 0; --axis) {
    const int64_t inside = type.shape.count(axis + 1, type.shape.ndim()), end = inside * type.shape[axis];
    for (int64_t i = inside; i < end; ++i) elements[i] = elements[i - inside] + steps[axis];
  }
  return numbers.as(type.dtype);
}

}  // namespace nbla::model
