#include "kernels/tile_products.hpp"

#include "kernels/convolution/algorithm.hpp"
#include "kernels/gemm/pack.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

Prefetcher prefetcher_of(const PrefetchList& upcoming, const Gemm& product) {
  Prefetcher prefetcher;
  for (int i = 0; i < upcoming.count; ++i)
    prefetcher.add(
        {reinterpret_cast<const float*>(upcoming.entries[i].start), upcoming.entries[i].bytes / 4});
  prefetcher.pace(product_work(product.m, product.n, product.k));
  return prefetcher;
}

const ConvAlgorithm& image_algorithm(const ConvChoice& choice) {
  return *static_cast<const ConvAlgorithm*>(choice.algorithm);
}
const WeightGradientAlgorithm& gradient_algorithm(const ConvChoice& choice) {
  return *static_cast<const WeightGradientAlgorithm*>(choice.algorithm);
}

}  // namespace

void multiply_tile_rows(const Gemm& product, const float* a, const float* panels, float* c,
                        const Epilogue& epilogue, const PrefetchList& upcoming) {
  const int64_t width = panel_width(product.n);
  Prefetcher prefetcher = prefetcher_of(upcoming, product);
  multiply({.rows = product.m,
            .columns = product.n,
            .depth = product.k,
            .a = a,
            .a_row = product.a.row,
            .b = {panels, width, width, product.k * width},
            .c = c,
            .c_row = product.c_row,
            .prefetcher = &prefetcher},
           epilogue);
}

void multiply_tile_depth(const Gemm& product, const float* a, const float* b, float* c, bool adds,
                         const PrefetchList& upcoming) {
  constexpr int64_t most_depth = 128;  // so that a panel of b stays in the first cache
  const int64_t width = panel_width(product.n), step = even_block(product.k, most_depth);
  const bool is_a_panel = product.n == width && product.b.row == width;
  const Scratch buffer(is_a_panel ? 0 : 4 * packed_floats(step, product.n, width));
  Prefetcher prefetcher = prefetcher_of(upcoming, product);
  for (int64_t k = 0; k < product.k; k += step) {
    const int64_t depth = lesser(step, product.k - k);
    const float* const rows = b + k * product.b.row;
    multiply({.rows = product.m,
              .columns = product.n,
              .depth = depth,
              .a = a + k * product.a.column,
              .a_row = 1,
              .a_step = product.a.column,
              .b = is_a_panel ? Panels{rows, width, width, 0}
                              : pack_panels(rows, product.b, depth, product.n, width, buffer.as<float>()),
              .c = c,
              .c_row = product.c_row,
              .prefetcher = &prefetcher},
             {.addend = adds || k > 0 ? c : nullptr});
  }
}

double conv_tile_cycles(const ConvChoice& choice, const Conv& whole, const Conv& tile) {
  const Mapping all(whole, choice.pass), part(tile, choice.pass);
  if (choice.pass == ConvPass::weight_gradient) return gradient_algorithm(choice).cost(part);
  const ConvAlgorithm& algorithm = image_algorithm(choice);
  const bool packs_alike =
      algorithm.packed_floats(part) == algorithm.packed_floats(all) &&
      (!algorithm.packed_format || algorithm.packed_format(part) == algorithm.packed_format(all));
  return packs_alike ? algorithm.cost(part) : unsuitable;
}

int64_t conv_tile_workspace(const ConvChoice& choice, const Conv& tile) {
  const Mapping mapping(tile, choice.pass);
  if (choice.pass != ConvPass::weight_gradient) return 4 * image_algorithm(choice).workspace_floats(mapping);
  const int64_t parts = gradient_algorithm(choice).parts(mapping);
  return parts == 1 ? 0 : 4 * parts * mapping.weight_floats();
}

void convolve_tile(const ConvChoice& choice, const Conv& tile, const float* source, const float* packed,
                   float* target, const Epilogue& epilogue) {
  const Scratch workspace(conv_tile_workspace(choice, tile));
  image_algorithm(choice).run({tile, choice.pass}, source, {packed, true}, target, epilogue,
                              workspace.as<float>());
}

void weight_gradient_of_tile(const ConvChoice& choice, const Conv& tile, const float* x, const float* dy,
                             float* dw) {
  const Scratch workspace(conv_tile_workspace(choice, tile));
  gradient_algorithm(choice).run({tile, choice.pass}, x, dy, dw, workspace.as<float>());
}

}  // namespace nbla::kernels::NBLA_ISA
