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

// A single column c = a b is also the single row b^T a^T, which is faster if the columns of a are contiguous.
bool is_better_as_row(const Gemm& p, const Epilogue& epilogue) {
  return p.n == 1 && p.m >= lanes && p.a.row == 1 && p.a.column != 1 && p.c_row == 1 && batch_size(p) == 1 &&
         !epilogue.bias;
}

class Product {
 public:
  Product(const Gemm& product, bool packed)
      : p_(with_batch_as_rows(product)),
        entries_(batch_size(p_)),
        parts_(partial_sum_count(entries_ * p_.m * p_.n, p_.k)),
        method_(packed ? Method::prepacked : choose_method()),
        width_(method_ == Method::dots ? 1 : panel_width(p_.n)) {}

  int64_t workspace_bytes() const {
    return parts_ == 1 ? 0 : round_up(4 * parts_ * entries_ * p_.m * p_.n, 64);
  }

  const char* name() const {
    constexpr const char* names[][2] = {{"gemm_packing", "gemm_packing_split"},
                                        {"gemm_in_place", "gemm_in_place_split"},
                                        {"gemm_dots", "gemm_dots_split"},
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
                          .column_unit = greater(width_, lanes),
                          .most_columns = most_columns(),
                          .extra_rows = method_ == Method::packing ? 12 : 6};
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
  // How b reaches the micro-kernel.
  enum class Method { packing, in_place, dots, prepacked };

  Method choose_method() const {
    if (p_.a.column == 1 &&
        (suits_dots(p_.n, p_.k) || (p_.b.row == 1 && p_.b.column != 1 && suits_dots(p_.m, p_.k))))
      return Method::dots;
    if (p_.b.column != 1 || p_.n < lanes) return Method::packing;
    const bool small_b = p_.k * greater(p_.n, p_.b.row) <= cache_sizes().l1 / 8;
    const bool one_panel = p_.b.row == p_.n && p_.n <= widest_panel && p_.n % lanes == 0;
    return p_.m <= 8 || ((small_b || one_panel) && p_.m <= 4 * row_unit) ? Method::in_place : Method::packing;
  }

  // Whether b is read where it is, but for a last vector that is not whole.
  bool reads_in_place() const {
    return method_ == Method::in_place || (method_ == Method::dots && p_.b.row == 1);
  }

  int64_t depth_block(int64_t depth) const {
    if (method_ == Method::dots) return even_block(depth, 4096, lanes);
    return even_block(depth, l2_floats() >= 1 << 18 && p_.a.column == 1 ? 512 : 256);
  }

  // A packed block of b takes half of the cache.
  int64_t most_columns() const {
    return reads_in_place() ? p_.n + widest_panel : l2_floats() / 2 / depth_block(p_.k / parts_);
  }

  void run_rectangle(const Operands& operands, Range rows, Range columns, Range depth) const {
    const int64_t step = depth_block(depth.size()), unit = lesser(width_, lanes);
    const Range in_place{columns.begin,
                         columns.begin + (reads_in_place() ? columns.size() / unit * unit : 0)};
    const Range rest{in_place.end, columns.end};
    const int64_t b_floats = method_ == Method::prepacked ? 0 : packed_floats(step, rest.size(), width_);
    const Scratch scratch(4 * b_floats);
    float* buffer = scratch.as<float>();

    int64_t k = depth.begin;
    do {
      const int64_t count = lesser(step, depth.end - k), next_count = lesser(step, depth.end - k - count);
      const float* a = operands.a + rows.begin * p_.a.row + k * p_.a.column;
      const auto multiply_columns = [&](Range part, Panels b) {
        const int64_t offset = rows.begin * operands.c_row + part.begin;
        Block block{.rows = rows.size(),
                    .columns = part.size(),
                    .depth = count,
                    .a = a,
                    .a_row = p_.a.row,
                    .a_step = p_.a.column,
                    .b = b,
                    .c = operands.c + offset,
                    .c_row = operands.c_row};
        const Epilogue epilogue = for_term(moved(operands.epilogue, offset, part.begin), block.c,
                                           k == depth.begin, next_count == 0);
        NextBlock next;
        if (next_count && method_ != Method::prepacked && p_.m > 8) {
          const float* next_b = operands.b + (k + count) * p_.b.row + part.begin * p_.b.column;
          next = {a + count * p_.a.column, region_of(next_b, p_.b, next_count, part.size())};
        }
        block.streams =
            p_.a.column == 1 && rows.size() > 4 * row_unit && p_.m * (p_.k + p_.n) > 2 * l2_floats();
        if (p_.a.column != 1 && p_.k > 1) return multiply_transposed(block, epilogue, next);
        if (method_ == Method::prepacked) {
          return multiply_cold(block, epilogue, k + count < p_.k ? b.data + count * width_ : nullptr);
        }
        Prefetcher prefetcher;
        if (p_.k * p_.n > l2_floats() * 2) prefetcher.add(next.b);
        prefetcher.pace(product_work(rows.size(), part.size(), count));
        block.prefetcher = &prefetcher;
        multiply(block, epilogue);
      };
      if (method_ == Method::prepacked) {
        multiply_columns(columns,
                         {operands.b + columns.begin * p_.k + k * width_, width_, width_, p_.k * width_});
        continue;
      }
      const float* b = operands.b + k * p_.b.row;
      if (in_place.size())
        multiply_columns(in_place,
                         {b + in_place.begin * p_.b.column, width_, p_.b.row, width_ * p_.b.column});
      if (rest.size())
        multiply_columns(rest,
                         pack_panels(b + rest.begin * p_.b.column, p_.b, count, rest.size(), width_, buffer));
    } while ((k += step) < depth.end);
  }

  Gemm p_;
  int64_t entries_;
  int64_t parts_;  // partial sums over the depth
  Method method_;
  int64_t width_;  // of a panel of b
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
  if (is_better_as_row(product, epilogue)) {
    const Gemm row{1, product.m, product.k, {0, product.b.row}, {product.a.column, 1}, product.m};
    return run_noted(Product(row, false), b, a, c, epilogue, workspace);
  }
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
