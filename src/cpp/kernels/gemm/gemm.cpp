// The driver of matrix products: batches, blocks of depth, and which operands to copy.
#include "kernels/gemm/product.hpp"

#include "core/algorithm_note.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// One entry of the batch.
struct Operands {
  const float* a;
  const float* b;
  float* c;
  int64_t c_row;
  Epilogue epilogue;
};

int64_t batch_size(const Gemm& product) {
  int64_t size = 1;
  for (int axis = 0; axis < product.batch_rank; ++axis) size *= product.batch[axis].size;
  return size;
}

BatchAxis batch_offsets(const Gemm& product, int64_t entry) {
  BatchAxis offsets{};
  for (int i = product.batch_rank - 1; i >= 0; --i) {
    const BatchAxis& axis = product.batch[i];
    const int64_t index = entry % axis.size;
    entry /= axis.size;
    offsets.a += index * axis.a;
    offsets.b += index * axis.b;
    offsets.c += index * axis.c;
  }
  return offsets;
}

// Entries that share b and follow each other in a and c are just more rows.
Gemm with_batch_as_rows(Gemm product) {
  for (; product.batch_rank > 0; --product.batch_rank) {
    const BatchAxis& axis = product.batch[product.batch_rank - 1];
    if (axis.size == 1) continue;
    if (axis.b != 0) break;
    if (product.m == 1) {
      product.a.row = axis.a;
      product.c_row = axis.c;
    }
    if (axis.a != product.m * product.a.row || axis.c != product.m * product.c_row) break;
    product.m *= axis.size;
  }
  return product;
}

class Product {
 public:
  Product(const Gemm& product, bool packed)
      : p_(with_batch_as_rows(product)),
        entries_(batch_size(p_)),
        parts_(partial_sum_count(entries_ * p_.m * p_.n, p_.k)),
        width_(panel_width(p_.n)),
        method_(packed ? Method::prepacked : choose_method()) {}

  int64_t workspace_bytes() const {
    return parts_ == 1 ? 0 : round_up(4 * parts_ * entries_ * p_.m * p_.n, 64);
  }

  const char* name() const {
    constexpr const char* names[][2] = {{"gemm_packing", "gemm_packing_split"},
                                        {"gemm_in_place", "gemm_in_place_split"},
                                        {"gemm_prepacked", "gemm_prepacked_split"}};
    return names[static_cast<int>(method_)][parts_ > 1];
  }

  void run(const float* a, const float* b, float* c, const Epilogue& epilogue, float* partials) const {
    const int64_t size = p_.m * p_.n;
    if (entries_ * size == 0) return;
    const Outputs outputs{.count = entries_ * parts_,
                          .rows = p_.m,
                          .columns = p_.n,
                          .depth = p_.k / parts_,
                          .column_unit = width_,
                          .most_columns = l2_floats() / 2 / depth_block(p_.k / parts_)};
    for_each_rectangle(outputs, [&](int64_t output, Range rows, Range columns) {
      const BatchAxis at = batch_offsets(p_, output / parts_);
      const Operands operands =
          parts_ == 1 ? Operands{a + at.a, b + at.b, c + at.c, p_.c_row, moved(epilogue, at.c, 0)}
                      : Operands{a + at.a, b + at.b, partials + output * size, p_.n, {}};
      run_rectangle(operands, rows, columns, piece(p_.k, parts_, output % parts_, lanes));
    });
    for (int64_t entry = 0; parts_ > 1 && entry < entries_; ++entry) {
      const int64_t at = batch_offsets(p_, entry).c;
      add_partial_sums(partials + entry * parts_ * size, parts_, size, p_.m, p_.n, c + at, p_.c_row,
                       moved(epilogue, at, 0));
    }
  }

 private:
  enum class Method { packing, in_place, prepacked };

  Method choose_method() const {
    const bool small_b = p_.k * greater(p_.n, p_.b.row) <= cache_sizes().l1 / 8;
    return p_.b.column == 1 && p_.n >= lanes && (p_.m <= 8 || (small_b && p_.m <= 4 * row_unit))
               ? Method::in_place
               : Method::packing;
  }

  int64_t depth_block(int64_t depth) const { return even_block(depth, l2_floats() >= 1 << 18 ? 512 : 256); }

  void run_rectangle(const Operands& operands, Range rows, Range columns, Range depth) const {
    const int64_t step = depth_block(depth.size());
    const int64_t in_place = method_ == Method::in_place ? columns.size() / lanes * lanes : 0;
    const int64_t b_floats =
        method_ == Method::prepacked ? 0 : packed_floats(step, columns.size() - in_place, width_);
    const bool copies_a = p_.a.column != 1 && p_.m > 1 && step * p_.a.column > cache_sizes().l1 / 4;
    const Scratch scratch(4 * (b_floats + (copies_a ? copied_rows * step : 0)));
    float* buffer = scratch.as<float>();

    int64_t k = depth.begin;
    do {
      const int64_t count = lesser(step, depth.end - k);
      const auto multiply_columns = [&](Range part, Panels b, const float* upcoming) {
        const int64_t offset = rows.begin * operands.c_row + part.begin;
        const Block block{.rows = rows.size(),
                          .columns = part.size(),
                          .depth = count,
                          .a = operands.a + rows.begin * p_.a.row + k * p_.a.column,
                          .a_row = p_.a.row,
                          .a_step = p_.a.column,
                          .b = b,
                          .c = operands.c + offset,
                          .c_row = operands.c_row,
                          .upcoming = upcoming};
        const Epilogue epilogue = for_term(moved(operands.epilogue, offset, part.begin), block.c,
                                           k == depth.begin, k + count == depth.end);
        copies_a ? multiply_copying_a(block, epilogue, buffer + b_floats) : multiply(block, epilogue);
      };
      if (method_ == Method::prepacked) {
        const float* b = operands.b + columns.begin * p_.k + k * width_;
        const float* upcoming = k + count < p_.k ? b + count * width_ : operands.b + columns.end * p_.k;
        multiply_columns(columns, {b, width_, width_, p_.k * width_}, upcoming);
        continue;
      }
      const float* b = operands.b + k * p_.b.row;
      const Range rest{columns.begin + in_place, columns.end};
      if (in_place)
        multiply_columns({columns.begin, rest.begin}, {b + columns.begin, width_, p_.b.row, width_}, nullptr);
      if (rest.size()) {
        multiply_columns(rest,
                         pack_panels(b + rest.begin * p_.b.column, p_.b, count, rest.size(), width_, buffer),
                         nullptr);
      }
    } while ((k += step) < depth.end);
  }

  Gemm p_;
  int64_t entries_;
  int64_t parts_;  // partial sums over the depth
  int64_t width_;  // of a panel of b
  Method method_;
};

void run_noted(const Product& product, const float* a, const float* b, float* c, const Epilogue& epilogue,
               void* workspace) {
  note_algorithm(product.name());
  product.run(a, b, c, epilogue, static_cast<float*>(workspace));
}

}  // namespace

void run_product(const Gemm& product, const float* a, const float* b, bool packed, float* c,
                 const Epilogue& epilogue, void* workspace) {
  Product(product, packed).run(a, b, c, epilogue, static_cast<float*>(workspace));
}

int64_t gemm_workspace(const Gemm& product) { return Product(product, false).workspace_bytes(); }

void gemm(const Gemm& product, const float* a, const float* b, float* c, const Epilogue& epilogue,
          void* workspace) {
  run_noted(Product(product, false), a, b, c, epilogue, workspace);
}

int64_t gemm_packed_floats(const Gemm& product) {
  return packed_floats(product.k, product.n, panel_width(product.n));
}

void gemm_pack(const Gemm& product, const float* b, float* packed) {
  const int64_t width = panel_width(product.n);
  parallel_for(ceil_div(product.n, width), 2 * product.k * width, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * width, columns = lesser(end * width, product.n) - first;
    pack_panels(b + first * product.b.column, product.b, product.k, columns, width,
                packed + first * product.k);
  });
}

void gemm_packed(const Gemm& product, const float* a, const float* packed, float* c, const Epilogue& epilogue,
                 void* workspace) {
  run_noted(Product(product, true), a, packed, c, epilogue, workspace);
}

}  // namespace nbla::kernels::NBLA_ISA
