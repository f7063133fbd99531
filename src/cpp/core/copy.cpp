#include "core/copy.hpp"

#include <cstdlib>
#include <cstring>

#include "core/device.hpp"
#include "core/half_conversion.hpp"
#include "core/integers.hpp"
#include "core/loop_nest.hpp"
#include "core/thread_pool.hpp"

namespace nbla::core {
namespace {

// The two innermost loops of a copy. Steps are in elements.
struct Patch {
  int64_t rows, columns;
  int64_t from_row, from_column;
  int64_t to_row, to_column;
};
using PatchCopy = void (*)(const Patch&, const void* from, void* to);

template <class From, class To>
void convert_patch(const Patch& patch, const void* source, void* target) {
  const auto [rows, columns, from_row, from_column, to_row, to_column] = patch;
  for (int64_t row = 0; row < rows; ++row) {
    const From* from = static_cast<const From*>(source) + row * from_row;
    To* to = static_cast<To*>(target) + row * to_row;
    if constexpr (std::is_same_v<From, To> || std::is_same_v<To, float> || std::is_same_v<From, float>) {
      if (from_column == 1 && to_column == 1) {  // worth a vectorised loop
        if constexpr (requires { convert_run(from, to, 0); }) {
          convert_run(from, to, columns);
        } else {
          for (int64_t i = 0; i < columns; ++i) to[i] = convert<To>(from[i]);
        }
        continue;
      }
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < columns; ++i) to[i * to_column] = convert<To>(from[i * from_column]);
  }
}

// Moves four rows by four columns of 32-bit elements at a time, where the source runs down the rows.
void transpose_words(const Patch& patch, const uint32_t* from, uint32_t* to) {
  typedef uint32_t Four __attribute__((vector_size(16), aligned(4), may_alias));
  const auto [rows, columns, from_row, from_column, to_row, to_column] = patch;
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      const auto in = [&](int i) {
        return *reinterpret_cast<const Four*>(from + (column + i) * from_column + row);
      };
      const auto out = [&](int i) -> Four* {
        return reinterpret_cast<Four*>(to + (row + i) * to_row + column);
      };
      const Four low01 = __builtin_shufflevector(in(0), in(1), 0, 4, 1, 5);
      const Four low23 = __builtin_shufflevector(in(2), in(3), 0, 4, 1, 5);
      const Four high01 = __builtin_shufflevector(in(0), in(1), 2, 6, 3, 7);
      const Four high23 = __builtin_shufflevector(in(2), in(3), 2, 6, 3, 7);
      const Four results[] = {__builtin_shufflevector(low01, low23, 0, 1, 4, 5),
                              __builtin_shufflevector(low01, low23, 2, 3, 6, 7),
                              __builtin_shufflevector(high01, high23, 0, 1, 4, 5),
                              __builtin_shufflevector(high01, high23, 2, 3, 6, 7)};
      for (int i = 0; i < 4; ++i) std::memcpy(out(i), &results[i], sizeof(Four));
    }
  }
}

// Weaves a few planes, such as the colours of an image, into dense rows.
template <int columns, class Word>
void interleave(const Patch& patch, const Word* __restrict from, Word* __restrict to) {
  const int64_t rows = patch.rows, plane = patch.from_column;
  for (int64_t row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) to[row * columns + column] = from[column * plane + row];
  }
}

// A copy within one dtype, which only the element's size matters to.
template <class Word>
void move_patch(const Patch& patch, const void* source, void* target) {
  const Word* from = static_cast<const Word*>(source);
  Word* to = static_cast<Word*>(target);
  if (patch.to_column == 1 && patch.from_column == 1 && patch.columns >= 64) {
    for (int64_t row = 0; row < patch.rows; ++row) {
      std::memcpy(to + row * patch.to_row, from + row * patch.from_row, patch.columns * sizeof(Word));
    }
    return;
  }
  if (patch.to_column == 1 && patch.from_column == 0) {
    for (int64_t row = 0; row < patch.rows; ++row) {
      std::fill_n(to + row * patch.to_row, patch.columns, Word{from[row * patch.from_row]});
    }
    return;
  }
  Patch rest = patch;
  if constexpr (sizeof(Word) == 4) {
    if (patch.to_column == 1 && patch.from_row == 1 && patch.to_row == patch.columns) {
      if (patch.columns == 2) return interleave<2>(patch, from, to);
      if (patch.columns == 3) return interleave<3>(patch, from, to);
    }
    if (patch.to_column == 1 && patch.from_row == 1 && patch.rows >= 4 && patch.columns >= 4) {
      Patch whole = patch, right = patch;
      whole.rows = right.rows = patch.rows / 4 * 4;
      whole.columns = patch.columns / 4 * 4;
      right.columns -= whole.columns;
      transpose_words(whole, from, to);
      move_patch<Word>(right, from + whole.columns * patch.from_column, to + whole.columns);
      rest.rows -= whole.rows;
      from += whole.rows;
      to += whole.rows * patch.to_row;
    }
  }
  if (rest.columns < 8 && rest.rows > rest.columns) {  // make the longer loop the inner one
    rest = {rest.columns, rest.rows, rest.from_column, rest.from_row, rest.to_column, rest.to_row};
  }
  convert_patch<Word, Word>(rest, from, to);
}

PatchCopy patch_copy(DType from, DType to) {
  if (from == to) {
    switch (size_of(to)) {
      case 1: return move_patch<uint8_t>;
      case 2: return move_patch<uint16_t>;
      case 4: return move_patch<uint32_t>;
      default: return move_patch<uint64_t>;
    }
  }
  return visit_dtype(from, [&]<class From>(From) {
    return visit_dtype(to, []<class To>(To) -> PatchCopy { return convert_patch<From, To>; });
  });
}

// The outer loop along which the source is adjacent, if the innermost is not; else the next one out.
int row_loop(const LoopNest& nest, const LoopNest::Loop& columns) {
  for (int level = 0; level < nest.loops.size() && std::abs(columns.strides[0]) > 1; ++level) {
    if (nest.loops[level].strides[0] == 1) return level;
  }
  return nest.loops.size() - 1;
}

void copy_on_host(const View& from, const View& to) {
  const Layout* const arrays[] = {&from, &to};
  LoopNest nest(to.shape, to.order(), arrays, 2);
  const LoopNest::Loop columns = nest.take_innermost();
  const LoopNest::Loop rows = nest.take(row_loop(nest, columns));

  // A patch of a transposition is small enough that both its sides stay in the cache.
  const bool transposing = rows.strides[0] == 1 && std::abs(columns.strides[0]) > 1;
  const int64_t area = transposing ? 2048 : 16384;
  const int64_t width =
      std::min(columns.size, transposing ? std::max<int64_t>(32, area / rows.size / 4 * 4) : area);
  const int64_t height = std::min(rows.size, round_up(area / width, 4));
  const int64_t across = ceil_div(columns.size, width), down = ceil_div(rows.size, height);

  const PatchCopy copy_patch = patch_copy(from.dtype, to.dtype);
  const int64_t from_size = size_of(from.dtype), to_size = size_of(to.dtype);
  parallel_for(nest.count() * down * across, 2 * width * height, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t column = index % across * width, row = index / across % down * height;
      int64_t offsets[2];
      for (int i = 0; i < 2; ++i) offsets[i] = row * rows.strides[i] + column * columns.strides[i];
      nest.locate(index / across / down, offsets);
      const Patch patch{std::min(height, rows.size - row),
                        std::min(width, columns.size - column),
                        rows.strides[0],
                        columns.strides[0],
                        rows.strides[1],
                        columns.strides[1]};
      copy_patch(patch, from.bytes() + offsets[0] * from_size, to.bytes() + offsets[1] * to_size);
    }
  });
}

// Whether the two hold the same bytes in the same places, with no gaps.
bool are_alike(const View& a, const View& b) {
  return a.dtype == b.dtype && a.shape == b.shape && a.is_dense() && b.is_dense_in(a.order());
}

// Between the host and a device, for views that are alike.
void copy_bytes(const View& from, const View& to) {
  const size_t bytes = to.shape.count() * size_of(to.dtype);
  if (to.device) return to.device->upload(from.bytes(), to.bytes(), bytes);
  from.device->download(from.bytes(), to.bytes(), bytes);
}

}  // namespace

void copy(const View& from, const View& to) {
  if (to.shape.count() == 0) return;
  if (from.device == to.device) return to.device ? to.device->copy(from, to) : copy_on_host(from, to);
  if ((!from.device || !to.device) && are_alike(from, to)) return copy_bytes(from, to);
  copy(transferred(from, to.device), to);
}

Tensor transferred(const View& from, Device* device) {
  if (from.device && device) return transferred(transferred(from, nullptr), device);
  View distinct = from;
  for (int axis = 0; axis < from.shape.ndim(); ++axis) {
    if (from.strides[axis] == 0 && from.shape[axis] > 1) distinct.shape[axis] = 1;
  }
  const Layout dense = Layout::dense(distinct.shape, distinct.order());
  const Tensor result = Tensor::empty(dense, from.dtype, device);
  if (are_alike(distinct, result)) {
    copy(distinct, result);
  } else {
    const Tensor gathered = Tensor::empty(dense, from.dtype, from.device);
    copy(distinct, gathered);
    copy(gathered, result);
  }
  return result.with(result.broadcast_to(from.shape));
}

void fill(const View& to, double value) {
  if (to.device && to.shape.count() > 0) return to.device->fill(to, value);
  visit_dtype(to.dtype, [&]<class T>(T) {
    T element = convert<T>(value);
    copy(View({}, to.dtype, &element), to);
  });
}

}  // namespace nbla::core
