#include "ops/base/chain_storage.hpp"

#include "core/half_conversion.hpp"
#include "kernels/bfloat16.hpp"

namespace nbla::ops {
namespace {

using kernels::Tile;
using kernels::TileStrides;

void widen_run(const Half* from, float* to, int64_t count) { convert_run(from, to, count); }
void widen_run(const uint16_t* from, float* to, int64_t count) { kernels::widen_bfloat16(from, to, count); }
void narrow_run(const float* from, Half* to, int64_t count) { convert_run(from, to, count); }
void narrow_run(const float* from, uint16_t* to, int64_t count) {
  kernels::narrow_to_bfloat16(from, to, count);
}

bool is_dense(Tile size, TileStrides strides) {
  return (size.columns == 1 || strides.column == 1) && (size.rows == 1 || strides.row == size.columns);
}

template <class Stored>
void copy_tile(Tile size, const Stored* from, TileStrides from_strides, Stored* to, TileStrides to_strides) {
  for (int64_t row = 0; row < size.rows; ++row, from += from_strides.row, to += to_strides.row) {
    if (from_strides.column == 1 && to_strides.column == 1) {
      std::copy_n(from, size.columns, to);
      continue;
    }
    for (int64_t i = 0; i < size.columns; ++i) to[i * to_strides.column] = from[i * from_strides.column];
  }
}

template <class Stored>
void gather_from(Tile size, const Stored* from, TileStrides strides, float* tile) {
  const int64_t count = size.rows * size.columns;
  if (is_dense(size, strides)) return widen_run(from, tile, count);
  Stored dense[tile_floats];
  copy_tile(size, from, strides, dense, {size.columns, 1});
  widen_run(dense, tile, count);
}

template <class Stored>
void scatter_to(Tile size, const float* tile, Stored* to, TileStrides strides) {
  const int64_t count = size.rows * size.columns;
  if (is_dense(size, strides)) return narrow_run(tile, to, count);
  Stored dense[tile_floats];
  narrow_run(tile, dense, count);
  copy_tile(size, dense, {size.columns, 1}, to, strides);
}

// A formula that rounds as storing does, for the readers within the same chain.
template <class Stored>
void rounding_loop(const void*, const float* const* in, float* out, int64_t count) {
  Stored rounded[tile_floats];
  for (int64_t first = 0; first < count; first += tile_floats) {
    const int64_t length = std::min(tile_floats, count - first);
    narrow_run(in[0] + first, rounded, length);
    widen_run(rounded, out + first, length);
  }
}

kernels::FormulaLoops float16_rounding() { return {{rounding_loop<Half>}}; }
constexpr kernels::FormulaLoops (*float16_rounding_by_isa[])() = {float16_rounding, float16_rounding,
                                                                  float16_rounding};

class StorageConversion final : public ChainOp {
 public:
  StorageConversion(DType result, const char* label) : result_(result), label_(label) {
    chain_.inputs = 1;
    // No chain reads the bfloat16 that it makes, since that is only for the backward pass.
    if (result == DType::float16) chain_.instructions.push_back({float16_rounding_by_isa, 0, nullptr, {0}});
    chain_.outputs.push_back({chain_.instructions.size()});
  }

  const OpInfo& info() const override { return description; }
  const Chain& chain() const override { return chain_; }
  std::string label() const override { return label_; }
  Types infer(const Values& in) const override { return {{in[0].shape(), result_}}; }

 private:
  static constexpr InputInfo input[] = {{.name = "x", .role = Role::any}};
  static constexpr OpInfo description{.class_name = "StorageConversion",
                                      .function_name = "storage_conversion",
                                      .inputs = input,
                                      .internal = true};

  DType result_;
  const char* label_;
  Chain chain_;
};

}  // namespace

OpPtr narrowing_chain(DType dtype) {
  return std::make_shared<StorageConversion>(dtype, dtype == bfloat16_bits ? "ToBfloat16" : "ToFloat16");
}

OpPtr widening_chain(DType dtype) {
  return std::make_shared<StorageConversion>(DType::float32,
                                             dtype == bfloat16_bits ? "FromBfloat16" : "FromFloat16");
}

void gather_widening(Tile size, const View& from, int64_t offset, TileStrides strides, float* tile) {
  if (from.dtype == bfloat16_bits) return gather_from(size, from.data<uint16_t>() + offset, strides, tile);
  gather_from(size, from.data<Half>() + offset, strides, tile);
}

void scatter_narrowing(Tile size, const float* tile, const View& to, int64_t offset, TileStrides strides) {
  if (to.dtype == bfloat16_bits) return scatter_to(size, tile, to.data<uint16_t>() + offset, strides);
  scatter_to(size, tile, to.data<Half>() + offset, strides);
}

}  // namespace nbla::ops
