// Rounding weights to int8 or bfloat16, and back. The loops are plain, so files are the same on any
// processor.
#include "schema/narrowing.hpp"

#include <cmath>

#include "core/thread_pool.hpp"
#include "kernels/bfloat16.hpp"
#include "ops/base/op.hpp"
#include "ops/narrowing.hpp"

namespace nbla::ops {
namespace {

using kernels::bfloat16_nan;
using kernels::group_size;

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// The extent of a group of weights.
struct GroupExtent {
  void add(int64_t place, float weight) {
    largest = std::max(largest, std::abs(weight));
    squares[kernels::half_of(place)] += double{weight} * weight;
  }

  // The least for which the levels fit 8 bits, and the norm of each half is within its bound.
  uint16_t scale() const {
    if (!std::isfinite(squares[0] + squares[1])) return bfloat16_nan;
    if (largest == 0) return 0;
    const double norm = std::sqrt(std::max(squares[0], squares[1]));
    const double least =
        std::max({norm / (kernels::most_weight_norm - kernels::norm_of_rounding),
                  double{largest} / kernels::most_level, double{std::numeric_limits<float>::min()}});
    return static_cast<uint16_t>((std::bit_cast<uint32_t>(static_cast<float>(least)) >> 16) + 1);
  }

  float largest = 0;
  double squares[2] = {};
};

// Up to `most_width` groups side by side. Element k of group i is at start + k * stride + i.
struct GroupBand {
  static constexpr int64_t most_width = 64;

  // Calls visit(i, k, element) in the order of memory.
  void for_each_element(auto visit) const {
    if (width == 1) {
      for (int64_t k = 0; k < length; ++k) visit(0, k, start + k * stride);
      return;
    }
    for (int64_t k = 0; k < length; ++k) {
      for (int64_t i = 0; i < width; ++i) visit(i, k, start + k * stride + i);
    }
  }

  int64_t start, stride, length, width;
  int64_t first_scale;
};

void for_each_band(const Shape& array, int64_t axis, auto visit) {
  const GroupedShape shape(array, array.axis(axis));
  const int64_t cost = 4 * group_size * shape.inner;
  parallel_for(shape.outer * shape.groups, cost, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t k = line % shape.groups * group_size,
                    start = (line / shape.groups * shape.depth + k) * shape.inner;
      for (int64_t i = 0; i < shape.inner; i += GroupBand::most_width) {
        visit(GroupBand{start + i, shape.inner, std::min(group_size, shape.depth - k),
                        std::min(GroupBand::most_width, shape.inner - i), line * shape.inner + i});
      }
    }
  });
}

TensorType scales_for(const Shape& shape, int64_t axis) {
  const int along = shape.axis(axis);
  return {shape.with_dim(along, ceil_div(shape[along], group_size)), DType::uint16};
}

void check_type(const char* name, const Value& x, const TensorType& type) {
  NBLA_REQUIRE(x.type() == type, "{} must be {} {}, got {} {}", name, type.dtype, type.shape, x.dtype(),
               x.shape());
}

template <class From, class To>
void convert_each(const Call& call, auto convert_run) {
  const From* const from = call.in[0].data<From>();
  To* const to = call.out[0].data<To>();
  parallel_for(call.out[0].shape.count(), 2,
               [&](int64_t begin, int64_t end) { convert_run(from + begin, to + begin, end - begin); });
}

}  // namespace

struct GroupScales : Kernel<schema::GroupScales> {
  Types infer(const Values& in) const override { return {scales_for(in[0].shape(), axis)}; }
  void run(const Call& call) const override {
    const float* const x = call.in[0].data();
    uint16_t* const scales = call.out[0].data<uint16_t>();
    for_each_band(call.in[0].shape, axis, [=](const GroupBand band) {
      if (band.width == 1) {
        GroupExtent extent;
        band.for_each_element([&](int64_t, int64_t k, int64_t element) { extent.add(k, x[element]); });
        scales[band.first_scale] = extent.scale();
        return;
      }
      GroupExtent extents[GroupBand::most_width];
      band.for_each_element([&](int64_t i, int64_t k, int64_t element) { extents[i].add(k, x[element]); });
      for (int64_t i = 0; i < band.width; ++i) scales[band.first_scale + i] = extents[i].scale();
    });
  }
};
NBLA_DEFINE_OP(GroupScales)

struct GroupLevels : Kernel<schema::GroupLevels> {
  Types infer(const Values& in) const override {
    check_type("scales", in[1], scales_for(in[0].shape(), axis));
    return {{in[0].shape(), DType::int8}};
  }
  void run(const Call& call) const override {
    const float* const x = call.in[0].data();
    const uint16_t* const scales = call.in[1].data<uint16_t>();
    int8_t* const levels = call.out[0].data<int8_t>();
    for_each_band(call.in[0].shape, axis, [=](const GroupBand band) {
      float inverses[GroupBand::most_width];
      for (int64_t i = 0; i < band.width; ++i) {
        const float scale = from_bfloat16(scales[band.first_scale + i]);
        inverses[i] = scale > 0 ? 1 / scale : 0;
      }
      // Adding this rounds to a whole number, and leaves it in the lowest byte of the float.
      constexpr float rounder = 0x1.8p23f;
      band.for_each_element([&](int64_t i, int64_t, int64_t element) {
        levels[element] = static_cast<int8_t>(std::bit_cast<uint32_t>(x[element] * inverses[i] + rounder));
      });
    });
  }
};
NBLA_DEFINE_OP(GroupLevels)

struct DequantizeGroups : Kernel<schema::DequantizeGroups> {
  Types infer(const Values& in) const override {
    check_type("levels", in[0], {in[0].shape(), DType::int8});
    check_type("scales", in[1], scales_for(in[0].shape(), axis));
    return {{in[0].shape()}};
  }
  void run(const Call& call) const override {
    const int8_t* const levels = call.in[0].data<int8_t>();
    const uint16_t* const scales = call.in[1].data<uint16_t>();
    float* const y = call.out[0].data();
    for_each_band(call.in[0].shape, axis, [=](const GroupBand band) {
      band.for_each_element([&](int64_t i, int64_t, int64_t element) {
        y[element] = levels[element] * from_bfloat16(scales[band.first_scale + i]);
      });
    });
  }
};
NBLA_DEFINE_OP(DequantizeGroups)

struct ToBfloat16 : Kernel<schema::ToBfloat16> {
  Types infer(const Values& in) const override { return {{in[0].shape(), DType::uint16}}; }
  void run(const Call& call) const override {
    convert_each<float, uint16_t>(call, kernels::narrow_to_bfloat16);
  }
};
NBLA_DEFINE_OP(ToBfloat16)

struct FromBfloat16 : Kernel<schema::FromBfloat16> {
  Types infer(const Values& in) const override {
    check_type("bits", in[0], {in[0].shape(), DType::uint16});
    return {{in[0].shape()}};
  }
  void run(const Call& call) const override { convert_each<uint16_t, float>(call, kernels::widen_bfloat16); }
};
NBLA_DEFINE_OP(FromBfloat16)

Values narrowed(const Value& weights, Precision precision, int axis) {
  if (precision == Precision::bfloat16) return {emit(schema::ToBfloat16{}, weights)};
  const Value scales = emit(schema::GroupScales{axis}, weights);
  return {emit(schema::GroupLevels{axis}, weights, scales), scales};
}

Value widened(const Values& parts, int axis, bool allows_spans) {
  return parts.size() == 1 ? emit(schema::FromBfloat16{}, parts[0])
                           : emit(schema::DequantizeGroups{axis, allows_spans}, parts[0], parts[1]);
}

}  // namespace nbla::ops
