#include "kernels/gemm/pack.hpp"

#include "core/platform.hpp"
#include "core/thread_pool.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// The rows of a region that are to `rows` as `part` is to `whole`.
Region part_of(Region region, Range part, int64_t whole) {
  if (!region.start) return region;
  const int64_t first = region.rows * part.begin / whole;
  return {region.start + first * region.stride, region.floats, region.rows * part.end / whole - first,
          region.stride};
}

void pack_rows(const float* from, int64_t row_stride, int64_t depth, int64_t columns, int64_t width,
               float* to) {
  // A few rows at a time, so that both the reads and the writes run along cache lines.
  constexpr int64_t band = 8;
  for (int64_t first = 0; first < depth; first += band) {
    const int64_t last = lesser(depth, first + band);
    for (int64_t column = 0; column < columns; column += width) {
      const int64_t count = lesser(width, columns - column);
      for (int64_t k = first; k < last; ++k) {
        const float* source = from + k * row_stride + column;
        float* target = to + column * depth + k * width;
        for_each_vector(count, [&](int64_t j, int64_t n) { Vec::load(source + j, n).store(target + j); });
      }
    }
  }
}

}  // namespace

Panels pack_panels(const float* from, MatrixStrides strides, int64_t depth, int64_t columns, int64_t width,
                   float* to) {
  const Panels panels{to, width, width, depth * width};
  if (width == 1) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t k = 0; k < depth; ++k) to[j * depth + k] = from[k * strides.row + j * strides.column];
    }
    return panels;
  }
  if (strides.column == 1 || columns == 1) {
    pack_rows(from, strides.row, depth, columns, width, to);
    return panels;
  }
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t count = lesser(lanes, columns - column);
    const float* source = from + column * strides.column;
    float* target = to + column / width * panels.stride + column % width;
    if (strides.row == 1) {
      for_each_column(source, strides.column, count, depth,
                      [&](int64_t k, Vec row) NBLA_INLINE_LAMBDA { row.store(target + k * width); });
      continue;
    }
    for (int64_t k = 0; k < depth; ++k) {
      Vec(0).store(target + k * width);
      for (int64_t j = 0; j < count; ++j)
        target[k * width + j] = source[k * strides.row + j * strides.column];
    }
  }
  return panels;
}

void transpose_matrix(const float* from, int64_t from_row, int64_t rows, int64_t columns, float* to,
                      int64_t to_row) {
  for (int64_t row = 0; row < rows; row += lanes) {
    const int64_t count = lesser(lanes, rows - row);
    for_each_column(from + row * from_row, from_row, count, columns,
                    [&](int64_t j, Vec column)
                        NBLA_INLINE_LAMBDA { column.store(to + j * to_row + row, count); });
  }
}

void multiply_transposed(const Block& block, const Epilogue& epilogue, NextBlock next) {
  constexpr int64_t strip = 2 * row_unit;  // whole tiles and whole vectors
  const MatrixStrides transposed{block.a_step, block.a_row};
  // A tile uses a small part of each cache line of a transposed a, and must fetch it again for each panel.
  const bool transposes = block.columns >= 6 * lanes && block.a_step > strip;
  Block part = block;
  if (block.rows <= 8 || (block.a_step <= 512 && !transposes) ||
      block.depth * block.a_step <= cache_sizes().l1 / 4) {
    Prefetcher prefetcher;
    prefetcher.add(region_of(next.a, transposed, block.depth, block.rows));
    prefetcher.add(next.b);
    prefetcher.pace(product_work(block.rows, block.columns, block.depth));
    part.prefetcher = &prefetcher;
    return multiply(part, epilogue);
  }

  const int64_t copied_rows = transposes ? strip : 2 * strip;
  part.a_row = transposes ? spread_stride(block.depth) : 1;
  part.a_step = transposes ? 1 : strip;
  const Scratch scratch(4 * copied_rows * spread_stride(block.depth));
  float* buffer = scratch.as<float>();
  for (int64_t first = 0; first < block.rows; first += copied_rows) {
    const int64_t rows = lesser(copied_rows, block.rows - first), end = first + rows;
    const float* a = block.a + first * block.a_row;
    if (transposes)
      pack_panels(a, {block.a_row, block.a_step}, rows, block.depth, part.a_row, buffer);
    else
      pack_panels(a, transposed, block.depth, rows, strip, buffer);

    Prefetcher prefetcher;
    const float* next_a = end < block.rows ? block.a + end * block.a_row : next.a;
    prefetcher.add(region_of(next_a, transposed, block.depth,
                             lesser(copied_rows, end < block.rows ? block.rows - end : block.rows)));
    prefetcher.add(part_of(next.b, {first, end}, block.rows));
    prefetcher.pace(product_work(rows, block.columns, block.depth));
    part.prefetcher = &prefetcher;

    for (int64_t row = 0; row < rows; row += strip) {
      const int64_t offset = (first + row) * block.c_row;
      part.rows = lesser(strip, rows - row);
      part.a = buffer + row * block.depth;
      part.c = block.c + offset;
      multiply(part, moved(epilogue, offset, 0));
    }
  }
}

}  // namespace nbla::kernels::NBLA_ISA
