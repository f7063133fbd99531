// Each task goes through adjacent rows of the result. It keeps the rows under the depthwise window in a ring,
// and so computes again only the few that it shares with the next task.
#include "kernels/separable.hpp"

#include "core/algorithm_note.hpp"
#include "kernels/convolution/algorithm.hpp"
#include "kernels/convolution/depthwise_rows.hpp"
#include "kernels/gemm/tasks.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Shorter rows would load the weights too often for the work that they do with them.
constexpr int64_t least_width = 12;

int64_t source_row_floats(const Conv& conv) { return conv.axes[2].in * conv.in_channels; }
int64_t target_row_floats(const Conv& conv) { return conv.axes[2].out * conv.out_channels; }
int64_t window_height(const Conv& conv) { return (conv.axes[1].taps - 1) * conv.axes[1].dilation + 1; }

// The layer before or after the depthwise one. Rows are numbered through the whole batch.
class Neighbour {
 public:
  explicit Neighbour(const SeparableLayer& layer)
      : layer_(layer), algorithm_(layer.conv ? &algorithm_for({*layer.conv, ConvPass::forward}) : nullptr) {}

  explicit operator bool() const { return algorithm_; }
  bool is_pointwise() const { return algorithm_ == &pointwise; }
  // These pack their weights in the same way for one row as for the whole image.
  bool computes_rows() const { return is_pointwise() || algorithm_ == &few_inputs || algorithm_ == &direct; }

  void from_images(const float* images, int64_t row, float* target) const {
    Conv conv = *layer_.conv;
    if (is_pointwise()) return from_row(images + row * source_row_floats(conv), row, target);
    WindowAxis& y = conv.axes[1];
    const float* image = images + row / y.out * y.in * source_row_floats(conv);
    y.pad -= row % y.out * y.stride;
    conv.batch = y.out = 1;
    algorithm_->run({conv, ConvPass::forward}, image, {layer_.packed, true}, target, epilogue(row), nullptr);
  }

  // For a pointwise layer.
  void from_row(const float* source, int64_t row, float* target) const {
    const Conv& conv = *layer_.conv;
    const int64_t width = panel_width(conv.out_channels);
    multiply({.rows = conv.axes[2].out,
              .columns = conv.out_channels,
              .depth = conv.in_channels,
              .a = source,
              .a_row = conv.in_channels,
              .b = {layer_.packed, width, width, conv.in_channels * width},
              .c = target,
              .c_row = conv.out_channels},
             epilogue(row));
  }

 private:
  Epilogue epilogue(int64_t row) const {
    return moved(layer_.epilogue, row * target_row_floats(*layer_.conv), 0);
  }

  const SeparableLayer& layer_;
  const ConvAlgorithm* algorithm_;
};

// Two tasks start from the two ends of some rows, and stop where they meet. So a slow thread is made up for
// without further seams.
struct alignas(64) Stretch {
  Range rows;
  int64_t claimed;

  bool claim_row() { return __atomic_fetch_add(&claimed, 1, __ATOMIC_RELAXED) < rows.size(); }
};

void compute_rows(const Separable& layers, Stretch& stretch, bool upwards, const float* x, float* y) {
  const Neighbour before(layers.before), after(layers.after);
  const Conv& conv = *layers.depthwise.conv;
  const WindowAxis& window = conv.axes[1];
  const Mapping mapping(conv, ConvPass::forward);
  const DepthwiseRows depthwise(mapping, mapping.phase(0), conv.out_channels, layers.depthwise.packed);

  const int64_t slots = window_height(conv), slot_floats = spread_stride(source_row_floats(conv));
  const Scratch ring(before ? 4 * slots * slot_floats : 0), between(after ? 4 * target_row_floats(conv) : 0);
  const auto slot = [&](int64_t line) { return ring.as<float>() + line % slots * slot_floats; };

  Range held{};  // the lines in the ring
  const int64_t step = upwards ? -1 : 1;
  for (int64_t row = upwards ? stretch.rows.end - 1 : stretch.rows.begin; stretch.claim_row(); row += step) {
    const int64_t image = row / window.out * window.in;
    const int64_t top = image + row % window.out * window.stride - window.pad;
    const Range inside{greater(top, image), lesser(top + slots, image + window.in)};
    for (int64_t line = inside.begin; before && line < inside.end; ++line) {
      if (line < held.begin || line >= held.end) before.from_images(x, line, slot(line));
    }
    held = inside;
    for (int64_t tap = 0, line = top; tap < window.taps; ++tap, line += window.dilation) {
      const bool padding = line < inside.begin || line >= inside.end;
      depthwise.lines()[tap] = padding ? nullptr : before ? slot(line) : x + line * source_row_floats(conv);
    }
    const int64_t offset = row * target_row_floats(conv);
    depthwise.convolve({0, conv.axes[2].out}, after ? between.as<float>() : y + offset,
                       moved(layers.depthwise.epilogue, offset, 0));
    if (after) after.from_row(between.as<float>(), row, y + row * target_row_floats(*layers.after.conv));
  }
}

}  // namespace

bool separable_pays(const Separable& layers) {
  const Conv& conv = *layers.depthwise.conv;
  const Mapping mapping(conv, ConvPass::forward);
  if (&algorithm_for(mapping) != &depthwise || !suits_depthwise_rows(mapping)) return false;
  if (conv.axes[2].out < least_width || conv.axes[1].out < least_width) return false;
  const Neighbour before(layers.before), after(layers.after);
  if ((before && !before.computes_rows()) || (after && !after.is_pointwise())) return false;

  int64_t between = 0, working = window_height(conv) * source_row_floats(conv) + target_row_floats(conv);
  for (const SeparableLayer* layer : {&layers.before, &layers.depthwise, &layers.after}) {
    if (!layer->conv) continue;
    const WindowAxis& depth = layer->conv->axes[0];
    if (depth.in != 1 || depth.taps != 1 || depth.pad != 0) return false;
    working += conv_packed_floats(*layer->conv, ConvPass::forward);
  }
  if (before) between += conv.batch * mapping.source_pixels * conv.in_channels;
  if (after) between += conv.batch * mapping.target_pixels * conv.out_channels;
  return working <= l2_floats() && between >= l2_floats() / 2;
}

void separable_forward(const Separable& layers, const float* x, float* y) {
  note_algorithm("conv_separable");
  const Conv& conv = *layers.depthwise.conv;
  const int64_t rows = conv.batch * conv.axes[1].out;
  const int64_t tasks = lesser(rows, thread_count());
  Stretch stretches[max_threads / 2];
  for (int64_t task = 0; task < tasks; task += 2) {
    stretches[task / 2] = {in_proportion({task, lesser(task + 2, tasks)}, tasks, rows), 0};
  }
  parallel_tasks(tasks, [&](int64_t task) { compute_rows(layers, stretches[task / 2], task % 2, x, y); });
}

}  // namespace nbla::kernels::NBLA_ISA
