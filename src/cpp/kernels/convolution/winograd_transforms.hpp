// Winograd's minimal filtering F(m, r): m outputs of an r-tap filter g over m + r - 1 inputs d, in as many
// products: y = A^T ((G g) * (B^T d)). The weight gradient is its transpose, dg = G^T ((A dy) * (B^T d)).
#pragma once

#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {

// One of the five matrices, as a function.
enum class Transform {
  input /* B^T */,
  weights /* G */,
  output /* A^T */,
  output_gradient /* A */,
  weight_gradient /* G^T */
};

template <int size>
struct Column {
  Vec at[size];
};

// Its `gain` is the mean of |row of A| |row of B^T| / sqrt(m) over the points: how much larger the terms of a
// weight gradient are than the result, for random data.
template <int m, int r>
struct Filter;

// Leaves an axis alone.
template <int r>
struct Filter<1, r> {
  static constexpr int taps = 1, points = 1;
  static constexpr float gain = 1;

  template <Transform>
  NBLA_INLINE static Column<1> apply(const Vec* v) {
    return {{v[0]}};
  }
};

// Interpolates at 0, 1, -1 and infinity.
template <>
struct Filter<2, 3> {
  static constexpr int taps = 3, points = 4;
  static constexpr float gain = 1.2f;

  template <Transform transform>
  NBLA_INLINE static auto apply(const Vec* v) {
    if constexpr (transform == Transform::input) {
      return Column<4>{{v[0] - v[2], v[1] + v[2], v[2] - v[1], v[3] - v[1]}};
    } else if constexpr (transform == Transform::weights) {
      const Vec even = (v[0] + v[2]) * 0.5f;
      return Column<4>{{v[0], fma(v[1], 0.5f, even), fma(v[1], -0.5f, even), v[2]}};
    } else if constexpr (transform == Transform::output) {
      return Column<2>{{v[0] + v[1] + v[2], v[1] - v[2] + v[3]}};
    } else if constexpr (transform == Transform::output_gradient) {
      return Column<4>{{v[0], v[0] + v[1], v[0] - v[1], v[1]}};
    } else {
      const Vec sum = v[1] + v[2];
      return Column<3>{{fma(sum, 0.5f, v[0]), (v[1] - v[2]) * 0.5f, fma(sum, 0.5f, v[3])}};
    }
  }
};

// Interpolates at 0, 1, -1, 2, -2 and infinity.
template <>
struct Filter<4, 3> {
  static constexpr int taps = 3, points = 6;
  static constexpr float gain = 7.9f;

  template <Transform transform>
  NBLA_INLINE static auto apply(const Vec* v) {
    constexpr float sixth = 1.0f / 6, twelfth = 1.0f / 12;
    if constexpr (transform == Transform::input) {
      const Vec even1 = fma(v[2], -4, v[4]), odd1 = fma(v[1], -4, v[3]);
      const Vec even2 = v[4] - v[2], odd2 = v[3] - v[1];
      return Column<6>{{fma(v[0] - v[2], 4, even2), even1 + odd1, even1 - odd1, fma(odd2, 2, even2),
                        fma(odd2, -2, even2), fma(odd2, -4, v[5] - v[3])}};
    } else if constexpr (transform == Transform::weights) {
      const Vec first = v[0] * 0.25f, even1 = (v[0] + v[2]) * -sixth, even2 = (first + v[2]) * sixth;
      return Column<6>{{first, fma(v[1], -sixth, even1), fma(v[1], sixth, even1), fma(v[1], twelfth, even2),
                        fma(v[1], -twelfth, even2), v[2]}};
    } else if constexpr (transform == Transform::output) {
      const Vec even1 = v[1] + v[2], odd1 = v[1] - v[2], even2 = v[3] + v[4], odd2 = v[3] - v[4];
      return Column<4>{
          {v[0] + even1 + even2, fma(odd2, 2, odd1), fma(even2, 4, even1), fma(odd2, 8, odd1) + v[5]}};
    } else if constexpr (transform == Transform::output_gradient) {
      const Vec even1 = v[0] + v[2], odd1 = v[1] + v[3], even2 = fma(v[2], 4, v[0]),
                odd2 = fma(v[3], 4, v[1]);
      return Column<6>{{v[0], even1 + odd1, even1 - odd1, fma(odd2, 2, even2), fma(odd2, -2, even2), v[3]}};
    } else {
      const Vec even1 = (v[1] + v[2]) * -sixth, even2 = (v[3] + v[4]) * sixth;
      return Column<3>{{fma(v[0] + even2, 0.25f, even1), fma(v[3] - v[4], twelfth, (v[2] - v[1]) * sixth),
                        even1 + even2 + v[5]}};
    }
  }
};

// Interpolates at 0, 1, -1, 2 and infinity.
template <>
struct Filter<4, 2> {
  static constexpr int taps = 2, points = 5;
  static constexpr float gain = 3.2f;

  template <Transform transform>
  NBLA_INLINE static auto apply(const Vec* v) {
    constexpr float sixth = 1.0f / 6, third = 1.0f / 3;
    if constexpr (transform == Transform::input) {
      const Vec odd = v[3] - v[1];
      return Column<5>{{fma(v[0] - v[2], 2, odd), fma(v[1], -2, v[3] - v[2]),
                        fma(v[1], 2, fma(v[2], -3, v[3])), odd, fma(odd, -2, v[4] - v[2])}};
    } else if constexpr (transform == Transform::weights) {
      return Column<5>{
          {v[0] * 0.5f, (v[0] + v[1]) * -0.5f, (v[1] - v[0]) * sixth, fma(v[1], 2, v[0]) * sixth, v[1]}};
    } else if constexpr (transform == Transform::output) {
      const Vec even = v[1] + v[2], odd = v[1] - v[2];
      return Column<4>{{v[0] + even + v[3], fma(v[3], 2, odd), fma(v[3], 4, even), fma(v[3], 8, odd) + v[4]}};
    } else if constexpr (transform == Transform::output_gradient) {
      const Vec even = v[0] + v[2], odd = v[1] + v[3];
      return Column<5>{{v[0], even + odd, even - odd, fma(fma(v[3], 4, v[1]), 2, fma(v[2], 4, v[0])), v[3]}};
    } else {
      return Column<2>{{fma(v[0] - v[1], 0.5f, (v[3] - v[2]) * sixth),
                        fma(v[1], -0.5f, fma(v[2], sixth, fma(v[3], third, v[4])))}};
    }
  }
};

// Interpolates at 0, 1, -1, 2, -2, 1/2 and infinity. It has no weight gradient.
template <>
struct Filter<4, 4> {
  static constexpr int taps = 4, points = 7;

  template <Transform transform>
  NBLA_INLINE static auto apply(const Vec* v) {
    if constexpr (transform == Transform::input) {
      // The polynomials of F(4, 3)'s points, each times x - 1/2.
      const Vec shifted[] = {fma(v[0], -0.5f, v[1]), fma(v[1], -0.5f, v[2]), fma(v[2], -0.5f, v[3]),
                             fma(v[3], -0.5f, v[4]), fma(v[4], -0.5f, v[5]), fma(v[5], -0.5f, v[6])};
      const Column<6> six = Filter<4, 3>::apply<transform>(shifted);
      return Column<7>{{six.at[0], six.at[1], six.at[2], six.at[3], six.at[4],
                        fma(v[1], 4, fma(v[3], -5, v[5])), six.at[5]}};
    } else if constexpr (transform == Transform::weights) {
      const Vec even1 = v[0] + v[2], odd1 = v[1] + v[3], even2 = fma(v[2], 4, v[0]),
                odd2 = fma(v[3], 4, v[1]);
      const Vec half = fma(fma(fma(v[3], 0.5f, v[2]), 0.5f, v[1]), 0.5f, v[0]);
      return Column<7>{{v[0] * -0.5f, (even1 + odd1) * (-1.0f / 3), (even1 - odd1) * (1.0f / 9),
                        fma(odd2, 2, even2) * (1.0f / 36), fma(odd2, -2, even2) * (-1.0f / 60),
                        half * (32.0f / 45), v[3]}};
    } else {
      static_assert(transform == Transform::output);
      const Vec six[] = {v[0], v[1], v[2], v[3], v[4], v[6]};
      const Column<4> y = Filter<4, 3>::apply<transform>(six);
      return Column<4>{
          {y.at[0] + v[5], fma(v[5], 0.5f, y.at[1]), fma(v[5], 0.25f, y.at[2]), fma(v[5], 0.125f, y.at[3])}};
    }
  }
};

// Interpolates at 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. It has no weight gradient.
template <>
struct Filter<4, 5> {
  static constexpr int taps = 5, points = 8;

  template <Transform transform>
  NBLA_INLINE static auto apply(const Vec* v) {
    if constexpr (transform == Transform::input) {
      const Vec even1 = fma(v[4], -4.25f, v[2] + v[6]), odd1 = fma(v[3], -4.25f, v[1] + v[5]);
      const Vec even2 = fma(v[2], 0.25f, fma(v[4], -1.25f, v[6])),
                odd2 = fma(v[1], 0.25f, fma(v[3], -1.25f, v[5]));
      const Vec even_half = fma(v[2], 4, fma(v[4], -5, v[6])), odd_half = fma(v[1], 4, fma(v[3], -5, v[5]));
      return Column<8>{{fma(v[4] - v[2], 5.25f, v[0] - v[6]), even1 + odd1, even1 - odd1, fma(odd2, 2, even2),
                        fma(odd2, -2, even2), fma(odd_half, 0.5f, even_half), fma(odd_half, -0.5f, even_half),
                        fma(v[3] - v[5], 5.25f, v[7] - v[1])}};
    } else if constexpr (transform == Transform::weights) {
      const Vec even1 = (v[0] + v[2] + v[4]) * (-2.0f / 9), odd1 = v[1] + v[3];
      const Vec even2 = fma(fma(v[4], 4, v[2]), 4, v[0]) * (1.0f / 90), odd2 = fma(v[3], 4, v[1]);
      const Vec even_half = fma(fma(v[4], 0.25f, v[2]), 0.25f, v[0]) * (32.0f / 45),
                odd_half = fma(v[3], 0.25f, v[1]);
      return Column<8>{{v[0], fma(odd1, -2.0f / 9, even1), fma(odd1, 2.0f / 9, even1),
                        fma(odd2, 1.0f / 45, even2), fma(odd2, -1.0f / 45, even2),
                        fma(odd_half, 16.0f / 45, even_half), fma(odd_half, -16.0f / 45, even_half), v[4]}};
    } else {
      static_assert(transform == Transform::output);
      const Vec six[] = {v[0], v[1], v[2], v[3], v[4], v[7]}, even = v[5] + v[6], odd = v[5] - v[6];
      const Column<4> y = Filter<4, 3>::apply<transform>(six);
      return Column<4>{
          {y.at[0] + even, fma(odd, 0.5f, y.at[1]), fma(even, 0.25f, y.at[2]), fma(odd, 0.125f, y.at[3])}};
    }
  }
};

// Tiles of `height` x `width` outputs, for r taps along each axis that is transformed.
template <int height, int width, int r>
struct TileTransforms {
  using Down = Filter<height, r>;
  using Across = Filter<width, r>;
  static constexpr int taps = Down::taps * Across::taps;
  static constexpr int points = Down::points * Across::points;
  static constexpr float gain = Down::gain * Across::gain;

  // Transforms along both axes. Both load(index) and store(index, vector) count row by row.
  template <Transform transform, class Load, class Store>
  NBLA_INLINE static void apply(Load load, Store store) {
    constexpr int rows = arguments<height>(transform), columns = arguments<width>(transform);
    constexpr int new_rows = sizeof(Down::template apply<transform>(nullptr)) / sizeof(Vec);
    constexpr int new_columns = sizeof(Across::template apply<transform>(nullptr)) / sizeof(Vec);
    Vec half_done[new_rows][columns];
#pragma GCC unroll 8
    for (int x = 0; x < columns; ++x) {
      Vec column[rows];
#pragma GCC unroll 8
      for (int y = 0; y < rows; ++y) column[y] = load(y * columns + x);
      const auto result = Down::template apply<transform>(column);
#pragma GCC unroll 8
      for (int y = 0; y < new_rows; ++y) half_done[y][x] = result.at[y];
    }
#pragma GCC unroll 8
    for (int y = 0; y < new_rows; ++y) {
      const auto result = Across::template apply<transform>(half_done[y]);
#pragma GCC unroll 8
      for (int x = 0; x < new_columns; ++x) store(y * new_columns + x, result.at[x]);
    }
  }

 private:
  template <int m>
  static constexpr int arguments(Transform transform) {
    if (transform == Transform::weights) return Filter<m, r>::taps;
    return transform == Transform::output_gradient ? m : Filter<m, r>::points;
  }
};

}  // namespace nbla::kernels::NBLA_ISA
