// The driver of matrix products: batches, blocks of depth, and which operands to copy.
#include "core/algorithm_note.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/product.hpp"
#include "kernels/gemm/tasks.hpp"
#include "kernels/gemm/weight_panels.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// One entry of the batch.
struct GemmOperands {
  const float* a;
  const float* b;
  float* c;
  int64_t c_row;
  Epilogue epilogue;
};

// One block of the depth.
struct GemmStep {
  Range depth;
  int64_t start;       // of the first block
  int64_t next_depth;  // 0 after the last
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
  Product(const Gemm& product, bool packed, WeightFormat format = WeightFormat::float32)
      : p_(with_batch_as_rows(product)),
        format_(format),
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
    if (format_ == WeightFormat::bfloat16) return parts_ > 1 ? "gemm_bfloat16_split" : "gemm_bfloat16";
    if (format_ == WeightFormat::float16) return parts_ > 1 ? "gemm_float16_split" : "gemm_float16";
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
      const GemmOperands operands =
          parts_ == 1 ? GemmOperands{a + at.a, b + at.b, c + at.c, p_.c_row, moved(epilogue, at.c, 0)}
                      : GemmOperands{a + at.a, b + at.b, partials + output * size, p_.n, {}};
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
    // A copy pays only if many rows use it, and if b is not compact already.
    const bool small = p_.k * greater(p_.n, p_.b.row) <= cache_sizes().l1 / 8;
    const bool dense =
        p_.b.row == p_.n && p_.n <= (transposed_a() ? 4 : 1) * widest_panel && p_.n % lanes == 0;
    const int64_t most_rows = dense && transposed_a() ? 512 : small || dense ? 4 * row_unit : 2 * lanes;
    return p_.m <= most_rows ? Method::in_place : Method::packing;
  }

  bool transposed_a() const { return p_.a.column != 1 && p_.k > 1; }

  // Whether b is read where it is, but for a last vector that is not whole.
  bool reads_in_place() const {
    return method_ == Method::in_place || (method_ == Method::dots && p_.b.row == 1);
  }

  // Whether the micro-kernel can take a packed b as it is.
  bool reads_panels() const { return method_ == Method::prepacked && format_ == WeightFormat::float32; }

  // Beyond these, measured on Zen 3, it pays to keep a block of b in the cache, and to widen it there.
  bool has_few_rows() const {
    const int64_t most_rows = format_ == WeightFormat::float32 ? 36 : 72;
    return method_ == Method::prepacked && p_.m <= most_rows && width_ == widest_panel && p_.k > 0 &&
           !transposed_a();
  }

  // Of a packed b, from that row and column on.
  WeightPanels weight_panels(const float* b, int64_t k, int64_t column) const {
    const int64_t row_bytes = panel_row_bytes(format_);
    return {reinterpret_cast<const char*>(b) + (column / widest_panel * p_.k + k) * row_bytes, format_,
            p_.k * row_bytes};
  }

  int64_t depth_block(int64_t depth) const {
    if (method_ == Method::dots) return even_block(depth, 4096, lanes);
    if (transposed_a()) return even_block(depth, p_.m * p_.n <= 1 << 14 ? 128 : 256);
    return even_block(depth, l2_floats() >= 1 << 18 ? 512 : 256);
  }

  // A block of b that many rows use takes a third of the cache, and leaves room for the next.
  int64_t most_columns() const {
    if (has_few_rows() || (reads_in_place() && (p_.m <= 8 || method_ == Method::dots)))
      return p_.n + widest_panel;
    return l2_floats() * 3 / 8 / depth_block(p_.k / parts_);
  }

  void run_rectangle(const GemmOperands& operands, Range rows, Range columns, Range depth) const {
    const int64_t step = depth_block(depth.size()), unit = lesser(width_, lanes);
    if (has_few_rows()) {
      const int64_t offset = rows.begin * operands.c_row + columns.begin;
      return multiply_few_rows(
          {rows.size(), columns.size(), depth.size(), step, operands.a + rows.begin * p_.a.row + depth.begin,
           p_.a.row, weight_panels(operands.b, depth.begin, columns.begin), operands.c + offset,
           operands.c_row},
          moved(operands.epilogue, offset, columns.begin));
    }
    const bool prepacked = reads_panels();
    const Range in_place{columns.begin,
                         columns.begin + (reads_in_place() ? columns.size() / unit * unit : 0)};
    const Range copied{in_place.end, prepacked ? in_place.end : columns.end};
    const Scratch buffer(4 * packed_floats(step, copied.size(), width_));

    // An empty sum still takes one step, for its epilogue.
    int64_t k = depth.begin;
    do {
      const int64_t count = lesser(step, depth.end - k);
      const GemmStep at{{k, k + count}, depth.begin, lesser(step, depth.end - k - count)};
      if (prepacked) {
        const float* b = operands.b + columns.begin * p_.k + k * width_;
        run_step(operands, rows, columns, at, {b, width_, width_, p_.k * width_});
      }
      if (in_place.size()) {
        const float* b = operands.b + k * p_.b.row + in_place.begin * p_.b.column;
        run_step(operands, rows, in_place, at, {b, width_, p_.b.row, width_ * p_.b.column});
      }
      if (format_ != WeightFormat::float32) {
        run_step(operands, rows, columns, at,
                 widen_panels(weight_panels(operands.b, k, columns.begin), count, columns.size(),
                              buffer.as<float>()));
      } else if (copied.size()) {
        const float* b = operands.b + k * p_.b.row + copied.begin * p_.b.column;
        run_step(operands, rows, copied, at,
                 pack_panels(b, p_.b, count, copied.size(), width_, buffer.as<float>()));
      }
    } while ((k += step) < depth.end);
  }

  void run_step(const GemmOperands& operands, Range rows, Range columns, GemmStep step, Panels b) const {
    const int64_t offset = rows.begin * operands.c_row + columns.begin, depth = step.depth.size();
    Block block{.rows = rows.size(),
                .columns = columns.size(),
                .depth = depth,
                .a = operands.a + rows.begin * p_.a.row + step.depth.begin * p_.a.column,
                .a_row = p_.a.row,
                .a_step = p_.a.column,
                .b = b,
                .c = operands.c + offset,
                .c_row = operands.c_row};
    block.streams = !transposed_a() && rows.size() > 4 * row_unit && exceeds_cache(p_.m * (p_.k + p_.n));
    const Epilogue epilogue = for_term(moved(operands.epilogue, offset, columns.begin), block.c,
                                       step.depth.begin == step.start, step.next_depth == 0);

    NextBlock next;
    if (step.next_depth && method_ != Method::prepacked && p_.m > 8) {
      const float* next_b = operands.b + step.depth.end * p_.b.row + columns.begin * p_.b.column;
      next = {block.a + depth * p_.a.column, region_of(next_b, p_.b, step.next_depth, columns.size())};
    }
    if (step.next_depth && format_ != WeightFormat::float32) {
      const WeightPanels next_b = weight_panels(operands.b, step.depth.end, columns.begin);
      next.b = {reinterpret_cast<const float*>(next_b.data), step.next_depth * width_ / 2,
                ceil_div(columns.size(), width_), next_b.panel_bytes / 4};
    }
    if (transposed_a()) return multiply_transposed(block, epilogue, next);
    if (reads_panels()) {
      // A thread's next task most often has the next columns.
      const float* next_task =
          columns.end < p_.n ? operands.b + columns.end * p_.k + step.start * width_ : nullptr;
      return multiply_cold(block, epilogue, step.next_depth ? b.data + depth * width_ : next_task);
    }
    Prefetcher prefetcher;
    if (method_ == Method::prepacked || p_.k * p_.n > 2 * l2_floats()) prefetcher.add(next.b);
    prefetcher.pace(product_work(rows.size(), columns.size(), depth));
    block.prefetcher = &prefetcher;
    multiply(block, epilogue);
  }

  Gemm p_;
  WeightFormat format_;  // of a b that is packed already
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

void multiply_by_panels(const Gemm& product, const float* a, const float* panels, WeightFormat format,
                        float* c, const Epilogue& epilogue, void* workspace) {
  run_noted(Product(product, true, format), a, panels, c, epilogue, workspace);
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
  multiply_by_panels(product, a, packed, WeightFormat::float32, c, epilogue, workspace);
}

}  // namespace nbla::kernels::NBLA_ISA
