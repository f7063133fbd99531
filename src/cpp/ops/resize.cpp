// Resizing is one sparse matrix for each axis.
#include "ops/resize.hpp"

#include <cmath>
#include <utility>

#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/window.hpp"

namespace nbla::ops {
namespace {

enum class Filter { floor, ceil, round_prefer_floor, round_prefer_ceil, linear, cubic };

// Output o reads at (o + before) * times / over + after.
struct AxisMap {
  double before = 0, times = 1, over = 1, after = 0;
};

schema::Resample resampling(const Value& x, Filter filter) {
  schema::Resample args;
  args.shape = x.shape();
  args.filter = static_cast<int64_t>(filter);
  return args;
}

void add_axis(schema::Resample& args, int axis, int64_t size, const AxisMap& map) {
  const bool unmoved = map.times == map.over && map.before + map.after == 0;
  if (size == args.shape[axis] && (unmoved || size == 0)) return;
  NBLA_REQUIRE(args.shape[axis] > 0 && size >= 0, "cannot resize axis {} from {} elements to {}", axis,
               args.shape[axis], size);
  args.shape[axis] = size;
  args.axes.push_back(axis);
  args.before.push_back(map.before);
  args.times.push_back(map.times);
  args.over.push_back(map.over);
  args.after.push_back(map.after);
}

Value resample(const schema::Resample& args, const Value& x) { return args.axes.empty() ? x : emit(args, x); }

// Keys' kernel, for 0 <= distance <= 2.
double cubic_weight(double a, double distance) {
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : a * (((distance - 5) * distance + 8) * distance - 4);
}

void add_taps(const schema::Resample& args, double position, int64_t size, SparseMatrix& matrix) {
  const double below = std::floor(position), fraction = position - below;
  const auto add = [&](double index, double weight) {
    matrix.merge(static_cast<int64_t>(std::clamp<double>(index, 0, size - 1)), weight);
  };
  switch (static_cast<Filter>(args.filter)) {
    case Filter::floor: return add(below, 1);
    case Filter::ceil: return add(below + (fraction > 0), 1);
    case Filter::round_prefer_floor: return add(below + (fraction > 0.5), 1);
    case Filter::round_prefer_ceil: return add(below + (fraction >= 0.5), 1);
    case Filter::linear: add(below, 1 - fraction); return add(below + 1, fraction);
    case Filter::cubic:
      double weights[4], total = 0;
      for (int i = 0; i < 4; ++i) {
        const bool excluded = args.exclude_outside && (below + i < 1 || below + i > size);
        total += weights[i] = excluded ? 0 : cubic_weight(args.cubic_a, std::abs(i - 1 - fraction));
      }
      for (int i = 0; i < 4; ++i) add(below + i - 1, weights[i] / total);
  }
}

// The (out, in) matrix of args.axes[which]. Its offsets are indices along the axis.
SparseMatrix axis_matrix(const schema::Resample& args, int which, int64_t in, int64_t out) {
  // A ratio of whole numbers takes one division in double precision, which leaves a tie exactly a tie. Other
  // positions are rounded in float32, as in other libraries, while that has the digits.
  const auto is_whole = [](double number) { return number == std::floor(number); };
  const bool is_ratio =
      is_whole(args.times[which]) && is_whole(args.over[which]) && is_whole(2 * args.after[which]);
  const bool is_nearest = static_cast<Filter>(args.filter) < Filter::linear;
  const bool single = !(is_nearest && is_ratio) && std::max(in, out) <= 1 << 20;
  const auto rounded = [&](double number) { return single ? static_cast<float>(number) : number; };
  SparseMatrix matrix;
  for (int64_t o = 0; o < out; ++o, matrix.end_row()) {
    const double scaled = rounded((o + args.before[which]) * rounded(args.times[which]));
    const double position = rounded(rounded(scaled / rounded(args.over[which])) + rounded(args.after[which]));
    const bool inside = position >= 0 && position <= in - 1;
    if (inside || (!args.zero_outside && std::isfinite(position))) add_taps(args, position, in, matrix);
  }
  return matrix;
}

// The matrix, or its transpose with `row_count` rows, with its offsets multiplied by `stride`.
SparseMatrix oriented(const SparseMatrix& matrix, bool transposed, int64_t row_count, int64_t stride) {
  struct Entry {
    int64_t row;
    Tap tap;
  };
  ScratchVector<Entry> entries;
  for (int64_t row = 0; row < matrix.row_count(); ++row) {
    for (const auto [column, weight] : matrix.row(row)) {
      entries.push_back({transposed ? column : row, {(transposed ? row : column) * stride, weight}});
    }
  }
  if (transposed)
    std::ranges::sort(entries, {},
                      [](const Entry& e) { return std::tuple(e.row, e.tap.offset, e.tap.weight); });
  SparseMatrix result;
  auto next = entries.begin();
  for (int64_t row = 0; row < row_count; ++row, result.end_row()) {
    for (; next != entries.end() && next->row == row; ++next) result.add(next->tap.offset, next->tap.weight);
  }
  return result;
}

// An axis outside the innermost resized one.
struct OuterAxis {
  int64_t size, stride;  // of the result, and of x
  std::optional<SparseMatrix> matrix;
};

// Adds the taps that pick the lines of x which one line of the result is made from. `index` is that line's.
void add_lines(std::span<const OuterAxis> axes, int64_t index, Tap so_far, SparseMatrix& lines) {
  if (axes.empty()) return lines.add(so_far.offset, so_far.weight);
  const OuterAxis& axis = axes.back();
  const int64_t own = index % axis.size;
  const Tap same{own * axis.stride, 1};
  for (const Tap& tap : axis.matrix ? axis.matrix->row(own) : std::span(&same, 1)) {
    add_lines(axes.first(axes.size() - 1), index / axis.size,
              {so_far.offset + tap.offset, so_far.weight * tap.weight}, lines);
  }
}

int first_resized_axis(const Shape& x, const char* name, const IntList& list, bool channel_last) {
  const int first = x.ndim() - list.size() - channel_last;
  NBLA_REQUIRE(!list.empty() && first >= 0, "{} must have 1 to {} entries for x {}, got {}", name,
               x.ndim() - channel_last, x, list);
  return first;
}

}  // namespace

std::optional<SparseMatrix> resampling_matrix(const schema::Resample& args, int axis, const Layout& x) {
  const int which = std::ranges::find(args.axes, axis) - args.axes.begin();
  if (which == args.axes.size()) return std::nullopt;
  const int64_t from = x.shape[axis], to = args.shape[axis];
  const SparseMatrix forward =
      args.transposed ? axis_matrix(args, which, to, from) : axis_matrix(args, which, from, to);
  return oriented(forward, args.transposed, to, x.strides[axis]);
}

struct Resample : Kernel<schema::Resample> {
  Types infer(const Values& in) const override {
    const Shape &x = in[0].shape(), y = shape, &source = transposed ? y : x;
    check_length("shape", shape, x.ndim());
    check_number("the number of axes", axes.size(), 1, x.ndim());
    check_sorted_axes(x, axes);
    for (const FloatList* list : {&before, &times, &over, &after})
      check_length("each map", *list, axes.size());
    check_enumerator("filter", filter, Filter::cubic);
    for (int axis = 0; axis < x.ndim(); ++axis) {
      NBLA_REQUIRE(axes.contains(axis) ? source[axis] > 0 : x[axis] == y[axis],
                   "resizing the axes {} cannot turn shape {} into {}", axes, x, y);
    }
    return {{y}};
  }

  // Vectors run along what lies inside the last resized axis, so the axis before the resized ones should.
  int channel_axis() const {
    return axes[0] > 0 && axes.back() == shape.size() - 1 ? axes[0] - 1 : shape.size() - 1;
  }
  AxisOrder channels_last() const { return with_axis_last(shape.size(), channel_axis()); }
  void arrange(Arrangement& a) const override {
    if (shape[channel_axis()] < 8 && a.input(0).strides[channel_axis()] != 1) return;  // not worth a copy
    a.require(0, channels_last());
    a.produce(0, channels_last());
  }

  // A line spans the innermost resized axis and all inside it. The lines of x that an output line needs are
  // blended in cache, and the blend is resized.
  void run(const Call& call) const override {
    const View &x = call.in[0], &y = call.out[0];
    AxisOrder order = channels_last();
    if (!x.is_dense_in(order) || !y.is_dense_in(order)) order = iota(shape.size());
    int64_t width = 1;
    for (; !axes.contains(order.back()); order.erase(order.size() - 1)) width *= shape[order.back()];
    const SparseMatrix along = *resampling_matrix(*this, order.back(), x);
    const int64_t line_in = x.shape[order.back()] * width, line_out = shape[order.back()] * width;
    ScratchVector<OuterAxis> outer;
    for (int i = 0; i + 1 < order.size(); ++i) {
      outer.push_back({shape[order[i]], x.strides[order[i]], resampling_matrix(*this, order[i], x)});
    }

    const int64_t line_count = y.shape.count() / line_out;
    const int64_t line_cost = 2 * (line_out + x.shape.count() / line_count);
    const bool across_lines = width == 1 && line_count >= 4 && line_in <= 1 << 14;
    const int64_t group = across_lines ? 16 : 1;
    parallel_for(ceil_div(line_count, group), group * line_cost, [&](int64_t begin, int64_t end) {
      const Scratch blend(across_lines || axes.size() > 1 ? group * line_in * sizeof(float) : 0);
      SparseMatrix lines;
      for (int64_t first = begin * group; first < end * group; first += group, lines.clear()) {
        for (int64_t line = first; line < std::min(first + group, line_count); ++line, lines.end_row()) {
          add_lines(outer, line, {0, 1}, lines);
        }
        const bool as_it_is = !across_lines && lines.row(0).size() == 1 && lines.row(0)[0].weight == 1;
        if (!as_it_is) kernels::gather_rows(lines.rows(), x.data(), blend.as<float>(), line_in, line_in);
        const float* const source = as_it_is ? x.data() + lines.row(0)[0].offset : blend.as<float>();
        float* const result = y.data() + first * line_out;
        if (across_lines) {
          kernels::gather_in_lines(along.rows(), source, line_in, lines.row_count(), result);
        } else {
          kernels::gather_rows(along.rows(), source, result, width, width);
        }
      }
    });
  }

  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    Schema other = *this;
    other.shape = g.input_shape(0);
    other.transposed = !transposed;
    g.add(0, emit(other, g.dy()));
  }
};
NBLA_DEFINE_OP(Resample)

struct Interpolate : Composite<schema::Interpolate> {
  AxisMap map(double in, double out) const {
    if (half_pixel_for_nn && mode == "nearest") return {.before = 0.5, .times = in, .over = out};
    if (align_corners && out == 1) return {.times = 0};
    AxisMap map{.times = in, .over = out};
    if (half_pixel) map = {.before = 0.5, .times = in, .over = out, .after = -0.5};
    if (align_corners) map = {.times = in - 1, .over = out - 1};
    if (mode == "linear") map.times /= std::exchange(map.over, 1);  // nnabla rounds the ratio first
    return map;
  }
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    NBLA_REQUIRE(!align_corners || !half_pixel, "align_corners and half_pixel cannot both be set");
    const int first = first_resized_axis(x.shape(), "output_size", output_size, channel_last);
    NBLA_REQUIRE(std::ranges::min(output_size) > 0, "output_size must be positive, got {}", output_size);
    schema::Resample args = resampling(x, mode == "linear" ? Filter::linear : Filter::floor);
    for (int i = 0; i < output_size.size(); ++i) {
      add_axis(args, first + i, output_size[i], map(x.dim(first + i), output_size[i]));
    }
    return {resample(args, x)};
  }
};
NBLA_DEFINE_OP(Interpolate)

struct Unpooling : Composite<schema::Unpooling> {
  Values expand(const Values& in) const override {
    const Value& x = in[0];
    const int first = first_resized_axis(x.shape(), "kernel", kernel, channel_last);
    check_window_argument("kernel", kernel, kernel.size(), 1);
    schema::Resample args = resampling(x, Filter::floor);
    for (int i = 0; i < kernel.size(); ++i) {
      Shape{x.dim(first + i), kernel[i]}.validate();
      add_axis(args, first + i, x.dim(first + i) * kernel[i], {.over = static_cast<double>(kernel[i])});
    }
    return {resample(args, x)};
  }
};
NBLA_DEFINE_OP(Unpooling)

struct ONNXResize : Composite<schema::ONNXResize> {
  bool crops() const { return coordinate_transformation_mode == "tf_crop_and_resize"; }

  Filter filter() const {
    if (mode != "nearest") return mode == "linear" ? Filter::linear : Filter::cubic;
    if (nearest_mode == "floor") return Filter::floor;
    if (nearest_mode == "ceil") return Filter::ceil;
    return nearest_mode == "round_prefer_floor" ? Filter::round_prefer_floor : Filter::round_prefer_ceil;
  }

  int64_t resized(const Shape& x, int axis) const {
    if (scales.empty()) return sizes[axis];
    const float size = static_cast<float>(scales[axis]) * x[axis];
    NBLA_REQUIRE(scales[axis] > 0 && size < 0x1p48, "scales must be positive and not huge, got {}",
                 scales[axis]);
    return scales[axis] == 1 ? x[axis] : static_cast<int64_t>(size);
  }

  // Whether the nearest element is found from in / out. As in ONNX Runtime, a scale that is out / in but for
  // its rounding has the same ties between two elements, but `floor` and `ceil` take it as it is.
  bool steps_by_ratio(double in, double out, double scale) const {
    if (mode != "nearest") return false;
    return scales.empty() ||
           (nearest_mode.starts_with("round") && static_cast<float>(out / in) == static_cast<float>(scale));
  }

  AxisMap map(const Shape& x, int axis, double out) const {
    const std::string& rule = coordinate_transformation_mode;
    const double in = x[axis], scale = scales.empty() ? out / in : scales[axis];
    if (crops()) {
      const double start = roi[axis], end = roi[x.ndim() + axis];
      NBLA_REQUIRE(std::isfinite(end - start), "roi must be finite, got {} to {} on axis {}", start, end,
                   axis);
      if (scale == 1 && start == 0 && end == 1) return {};
      if (out == 1) return {.times = 0, .after = (start + end) / 2 * (in - 1)};
      return {.times = (end - start) * (in - 1), .over = out - 1, .after = start * (in - 1)};
    }
    if (scale == 1) return {};
    if (out == 1 && (rule == "align_corners" || rule == "pytorch_half_pixel")) return {.times = 0};
    if (rule == "align_corners") return {.times = in - 1, .over = out - 1};
    const auto [times, over] = steps_by_ratio(in, out, scale) ? std::pair(in, out) : std::pair(1.0, scale);
    if (rule == "asymmetric") return {.times = times, .over = over};
    return {.before = 0.5, .times = times, .over = over, .after = rule == "tf_half_pixel_for_nn" ? 0 : -0.5};
  }

  Values expand(const Values& in) const override {
    const Value& x = in[0];
    NBLA_REQUIRE(
        scales.size() + sizes.size() == x.ndim() && (scales.empty() || sizes.empty()),
        "either scales or sizes must have one entry for each axis of x {}, got {} scales and {} sizes",
        x.shape(), scales.size(), sizes.size());
    NBLA_REQUIRE(!crops() || roi.size() == 2 * x.ndim(), "roi must have {} entries for x {}, got {}",
                 2 * x.ndim(), x.shape(), roi.size());
    schema::Resample args = resampling(x, filter());
    args.cubic_a = cubic_coeff_a;
    args.exclude_outside = exclude_outside;
    args.zero_outside = crops();
    for (int axis = 0; axis < x.ndim(); ++axis) {
      const int64_t size = resized(x.shape(), axis);
      add_axis(args, axis, size, map(x.shape(), axis, size));
    }
    const Value y = resample(args, x);
    if (!crops() || extrapolation_value == 0) return {y};

    // Resizing ones shows which outputs lie inside x.
    Shape cropped(IntList(x.ndim(), 1));
    for (int axis = 0; axis < x.ndim(); ++axis) {
      if (args.axes.contains(axis)) {
        cropped[axis] = x.dim(axis);
      } else {
        args.shape[axis] = 1;
      }
    }
    args.filter = static_cast<int64_t>(Filter::floor);
    return {select(Truth{resample(args, constant(cropped, 1))}, y, extrapolation_value)};
  }
};
NBLA_DEFINE_OP(ONNXResize)

}  // namespace nbla::ops
