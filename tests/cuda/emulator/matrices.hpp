// What the emulated cuBLAS and cuBLASLt share. Matrices are column-major.
#pragma once

#include <cublas_v2.h>

#include <vector>

#include "device.hpp"
#include "products.hpp"

namespace nbla::emulator {

// A batch of matrices X, each of which counts as op(X).
struct Matrices {
  Elements elements;
  cublasOperation_t op;
  int64_t rows, columns;  // of op(X)
  int64_t leading, stride;

  int64_t stored_rows() const { return op == CUBLAS_OP_N ? rows : columns; }
  int64_t stored_columns() const { return op == CUBLAS_OP_N ? columns : rows; }
  int64_t extent() const { return rows && columns ? (stored_columns() - 1) * leading + stored_rows() : 0; }

  bool is_valid() const {
    return (op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C) && rows >= 0 && columns >= 0 &&
           leading >= std::max<int64_t>(1, stored_rows());
  }
  bool is_on_device(int64_t count) const {
    return extent() == 0 || is_device_memory(elements.data, elements.bytes((count - 1) * stride + extent()));
  }

  int64_t at(int64_t item, int64_t row, int64_t column) const {
    return item * stride + (op == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }
};

inline void multiply(float alpha, const Matrices& a, const Matrices& b, float beta, const Matrices& c,
                     int64_t item, Rounding rounding) {
  const int64_t m = c.rows, depth = a.columns;
  std::vector<float> columns(m * depth), sums;
  for (int64_t l = 0; l < depth; ++l) {
    for (int64_t i = 0; i < m; ++i) columns[i + l * m] = rounded(a.elements.get(a.at(item, i, l)), rounding);
  }
  for (int64_t j = 0; j < c.columns; ++j) {
    sums.assign(m, 0);
    for (int64_t l = 0; l < depth; ++l)
      add_multiple(sums.data(), rounded(b.elements.get(b.at(item, l, j)), rounding), &columns[l * m], m);
    for (int64_t i = 0; i < m; ++i) c.elements.blend(c.at(item, i, j), alpha, sums[i], beta);
  }
}

inline std::optional<FloatFormat> format_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_32F: return FloatFormat::float32;
    case CUDA_R_16F: return FloatFormat::float16;
    case CUDA_R_16BF: return FloatFormat::bfloat16;
    default: return std::nullopt;
  }
}

inline std::optional<Rounding> rounding_of(cublasComputeType_t compute) {
  switch (compute) {
    case CUBLAS_COMPUTE_32F: return has_fault("tf32") ? Rounding::tf32 : Rounding::none;
    case CUBLAS_COMPUTE_32F_FAST_TF32: return Rounding::tf32;
    case CUBLAS_COMPUTE_32F_FAST_16F: return Rounding::float16;
    default: return std::nullopt;
  }
}

}  // namespace nbla::emulator
