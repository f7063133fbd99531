// Ops on boxes.
#include "schema/detection.hpp"

#include <cmath>

#include "core/copy.hpp"
#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/sampling.hpp"
#include "ops/window.hpp"

namespace nbla::ops {
namespace {

struct Span {
  float low, high;

  static Span between(float a, float b) { return {std::min(a, b), std::max(a, b)}; }
  static Span around(float centre, float size) { return {centre - size / 2, centre + size / 2}; }
  float length() const { return high - low; }
  float shared_with(Span other) const {
    return std::max(0.f, std::min(high, other.high) - std::max(low, other.low));
  }
};

struct Box {
  Span x, y;

  static Box from_corners(const float* at) {
    return {Span::between(at[1], at[3]), Span::between(at[0], at[2])};
  }
  static Box from_centre(const float* at) { return {Span::around(at[0], at[2]), Span::around(at[1], at[3])}; }
  float area() const { return x.length() * y.length(); }
};

float intersection_over_union(const Box& a, const Box& b) {
  const float shared = a.x.shared_with(b.x) * a.y.shared_with(b.y);
  return shared > 0 ? shared / (a.area() + b.area() - shared) : 0;
}

struct Candidate {
  int64_t index;
  float score;  // never NaN
  Box box;
};

void rank_by_score(ScratchVector<Candidate>& candidates) {
  std::ranges::sort(candidates, {}, [](const Candidate& c) { return std::pair(-c.score, c.index); });
}

bool overlaps_any(const Box& box, std::span<const Candidate> others, float limit) {
  return std::ranges::any_of(others,
                             [&](const Candidate& c) { return intersection_over_union(c.box, box) > limit; });
}

}  // namespace

struct PoolBoxes : Kernel<schema::PoolBoxes> {
  static constexpr int box_fields = 5;

  Types infer(const Values& in) const override {
    const Shape &x = in[0].shape(), y = shape;
    const Shape &images = transposed ? y : x, &bins = transposed ? x : y;
    y.validate();
    NBLA_REQUIRE(images.ndim() == 4 && bins.ndim() == 4 && images.count(1, 4) > 0 && bins.count(1, 4) > 0 &&
                     images[1] == bins[1],
                 "images {} and bins {} must have the same channels, and rows and columns", images, bins);
    check_shape("boxes", in[1], {bins[0], box_fields});
    NBLA_REQUIRE(spatial_scale.size() == 2 && std::isfinite(spatial_scale[0] * spatial_scale[1]),
                 "spatial_scale must be 2 finite numbers, the vertical and the horizontal");
    NBLA_REQUIRE(sampling_ratio <= 4096, "sampling_ratio may be at most 4096, got {}", sampling_ratio);
    return {{y}};
  }
  void arrange(Arrangement& a) const override {
    a.require(0, with_axis_last(4, 1));
    a.produce(0, with_axis_last(4, 1));
  }

  double samples_in(float bin) const {
    return sampling_ratio > 0 ? sampling_ratio : std::max(1.f, std::ceil(std::abs(bin)));
  }

  // The weight of each pixel in each bin's sum along one axis. A sample more than a pixel outside counts as
  // zero.
  SparseMatrix bin_weights(float start, float bin, int64_t bins, int64_t size) const {
    const double samples = samples_in(bin), step = std::abs(bin) / samples;
    SparseMatrix matrix;
    for (int64_t b = 0; b < bins; ++b, matrix.end_row()) {
      const double first = start - 0.5 + static_cast<double>(bin) * (b + (bin < 0)) + step / 2;
      const double skipped = step > 0 ? std::max(0.0, std::floor((-1 - first) / step)) : 0;
      // However large the box, only so many samples can touch the image.
      const double count = std::min(samples - skipped, step > 0 ? (size + 1) / step + 2 : samples);
      for (int64_t i = 0; i < count; ++i) {
        const float position = first + (skipped + i) * step;
        if (position < -1 || position > size) continue;
        const double inside = std::clamp<double>(position, 0, size - 1), below = std::floor(inside);
        matrix.merge(below, 1 - (inside - below));
        matrix.merge(below + 1, inside - below);
      }
    }
    return matrix;
  }

  // From the pixels of a box's image to its bins. Gives what the sums are still to be divided by: the forward
  // pass does that last, so that the mean of ones is 1.
  double fill_matrix(const float* box, const Shape& images, const Shape& bins, SparseMatrix& matrix) const {
    const float scale_y = spatial_scale[0], scale_x = spatial_scale[1];
    const float top = box[2] * scale_y, height = (box[4] * scale_y - top) / bins[2];
    const float left = box[1] * scale_x, width = (box[3] * scale_x - left) / bins[3];
    const double samples = samples_in(height) * samples_in(width), share = transposed ? 1 / samples : 1;
    const SparseMatrix rows = bin_weights(top, height, bins[2], images[2]);
    const SparseMatrix columns = bin_weights(left, width, bins[3], images[3]);
    const int64_t first_row = static_cast<int64_t>(box[0]) * images[2];
    matrix.clear();
    for (int64_t bin = 0; bin < bins[2] * bins[3]; ++bin, matrix.end_row()) {
      for (const Tap& row : rows.row(bin / bins[3])) {
        for (const Tap& column : columns.row(bin % bins[3])) {
          matrix.add(((first_row + row.offset) * images[3] + column.offset) * images[1],
                     row.weight * column.weight * share);
        }
      }
    }
    return transposed ? 1 : samples;
  }

  void check_box(const float* box, int64_t index, int64_t batch) const {
    NBLA_REQUIRE(box[0] >= 0 && box[0] < batch, "boxes[{}] must start with an image's index below {}, got {}",
                 index, batch, box[0]);
    for (int i = 1; i < box_fields; ++i) {
      NBLA_REQUIRE(std::abs(box[i] * spatial_scale[i % 2]) < 1e30, "boxes[{}] must be finite, got {}", index,
                   box[i]);
    }
  }

  void run(const Call& call) const override {
    const View &images = transposed ? call.out[0] : call.in[0], &bins = transposed ? call.in[0] : call.out[0];
    const float* const boxes = call.in[1].data();
    const int64_t count = bins.shape[0], channels = bins.shape[1], box_floats = bins.shape.count(1, 4);
    for (int64_t i = 0; i < count; ++i) check_box(boxes + i * box_fields, i, images.shape[0]);
    if (!transposed) {
      return parallel_for(count, 16 * box_floats, [&](int64_t begin, int64_t end) {
        SparseMatrix matrix;
        for (int64_t i = begin; i < end; ++i) {
          const float samples = fill_matrix(boxes + i * box_fields, images.shape, bins.shape, matrix);
          float* const means = bins.data() + i * box_floats;
          kernels::gather_rows(matrix.rows(), images.data(), means, channels, channels);
          for (int64_t j = 0; j < box_floats; ++j) means[j] /= samples;
        }
      });
    }
    // Each task owns some channels of one image, so every sum keeps the order of the boxes.
    fill(images, 0);
    constexpr int64_t block = 128;
    const int64_t blocks = ceil_div(channels, block), tasks = images.shape[0] * blocks;
    parallel_for(tasks, 16 * (bins.shape.count() / tasks + 1), [&](int64_t begin, int64_t end) {
      SparseMatrix matrix;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t first_task = static_cast<int64_t>(boxes[i * box_fields]) * blocks;
        const int64_t first = std::max<int64_t>(begin - first_task, 0) * block;
        const int64_t width = std::min((end - first_task) * block, channels) - first;
        if (width <= 0) continue;
        fill_matrix(boxes + i * box_fields, images.shape, bins.shape, matrix);
        kernels::scatter_rows(matrix.rows(), images.data() + first, bins.data() + i * box_floats + first,
                              channels, width);
      }
    });
  }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    g.add(0, emit(Schema{spatial_scale, sampling_ratio, !transposed, g.input_shape(0)}, g.dy(), g.input(1)));
  }
};
NBLA_DEFINE_OP(PoolBoxes)

struct RoiAlign : Composite<schema::RoiAlign> {
  Values expand(const Values& in) const override {
    const Value& boxes = in[1];
    NBLA_REQUIRE(in[0].ndim() == 4 && in[0].shape().count(1, 4) > 0,
                 "input must have a batch axis, channels, rows and columns, got {}", in[0].shape());
    NBLA_REQUIRE(boxes.ndim() == 2 && boxes.dim(1) == PoolBoxes::box_fields,
                 "boxes must have shape (count, 5), got {}", boxes.shape());
    check_window_argument("output_size", output_size, 2, 1);
    const Value x = channel_last ? move_axis(in[0], -1, 1) : in[0];
    const Shape shape = Shape{boxes.dim(0), x.dim(1)} + output_size;
    const Value y = emit(schema::PoolBoxes{spatial_scale, sampling_ratio, false, shape}, x, boxes);
    return {channel_last ? move_axis(y, 1, -1) : y};
  }
};
NBLA_DEFINE_OP(RoiAlign)

struct NmsDetection2d : Kernel<schema::NmsDetection2d> {
  static constexpr int objectness = 4, first_class = 5;

  Types infer(const Values& in) const override {
    NBLA_REQUIRE(in[0].ndim() == 3 && in[0].dim(2) >= first_class,
                 "x must have shape (batch, boxes, 5 + classes), got {}", in[0].shape());
    return {in[0].type()};
  }

  // Ranks one image's rows by column `first`, and zeroes `width` scores from there on in each that gives way.
  void suppress_by(float* rows, const Shape& shape, int64_t first, int64_t width) const {
    ScratchVector<Candidate> candidates, stronger;
    for (int64_t i = 0; i < shape[1]; ++i) {
      const float* const row = rows + i * shape[2];
      if (row[first] > 0) candidates.push_back({i, row[first], Box::from_centre(row)});
    }
    rank_by_score(candidates);
    for (const Candidate& next : candidates) {
      if (overlaps_any(next.box, stronger, nms)) {
        std::fill_n(rows + next.index * shape[2] + first, width, 0);
      } else {
        stronger.push_back(next);
      }
    }
  }

  void run(const Call& call) const override {
    const Shape& shape = call.out[0].shape;
    const auto thresholded = [&](float score) { return score < static_cast<float>(thresh) ? 0 : score; };
    copy(call.in[0], call.out[0]);
    parallel_for(shape[0], 4 * shape.count(1, 3), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        float* const rows = call.out[0].data() + image * shape.count(1, 3);
        for (float* row = rows; row != rows + shape.count(1, 3); row += shape[2]) {
          row[objectness] = thresholded(row[objectness]);
          for (int64_t c = first_class; c < shape[2]; ++c) row[c] = thresholded(row[c] * row[objectness]);
        }
        if (!nms_per_class) suppress_by(rows, shape, objectness, shape[2] - objectness);
        for (int64_t c = first_class; c < shape[2] && nms_per_class; ++c) suppress_by(rows, shape, c, 1);
      }
    });
  }
};
NBLA_DEFINE_OP(NmsDetection2d)

struct ONNXNonMaxSuppression : ValueShaped<schema::ONNXNonMaxSuppression> {
  void check(const Shape& boxes, const Shape& scores) const {
    NBLA_REQUIRE(boxes.ndim() == 3 && boxes[2] == 4, "boxes must have shape (batch, count, 4), got {}",
                 boxes);
    NBLA_REQUIRE(scores.ndim() == 3 && scores[0] == boxes[0] && scores[2] == boxes[1],
                 "scores must have shape ({}, classes, {}) for boxes {}, got {}", boxes[0], boxes[1], boxes,
                 scores);
    NBLA_REQUIRE(center_point_box == 0 || center_point_box == 1, "center_point_box must be 0 or 1, got {}",
                 center_point_box);
    NBLA_REQUIRE(iou_threshold >= 0 && iou_threshold <= 1, "iou_threshold must be from 0 to 1, got {}",
                 iou_threshold);
  }

  Tensors compute(const Tensors& in) const override {
    const Tensor boxes = in[0].as(DType::float32), scores = in[1].as(DType::float32);
    check(boxes.shape, scores.shape);
    const int64_t classes = scores.shape[1], count = scores.shape[2];
    const auto read_box = center_point_box ? Box::from_centre : Box::from_corners;
    std::vector<std::vector<Candidate>> picks(count > 0 ? scores.shape.count(0, 2) : 0);
    parallel_for(std::ssize(picks), 16 * count, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        ScratchVector<Candidate> candidates;
        for (int64_t i = 0; i < count; ++i) {
          const float score = scores.data()[row * count + i];
          if (!(score >= static_cast<float>(score_threshold))) continue;
          candidates.push_back({i, score, read_box(boxes.data() + (row / classes * count + i) * 4)});
        }
        rank_by_score(candidates);
        for (const Candidate& next : candidates) {
          if (std::ssize(picks[row]) >= max_output_boxes_per_class) break;
          if (!overlaps_any(next.box, picks[row], iou_threshold)) picks[row].push_back(next);
        }
      }
    });

    std::vector<int64_t> triples;
    for (int64_t row = 0; row < std::ssize(picks); ++row) {
      for (const Candidate& pick : picks[row])
        triples.insert(triples.end(), {row / classes, row % classes, pick.index});
    }
    const Tensor y = Tensor::empty(Layout::dense({std::ssize(triples) / 3, 3}), DType::uint64);
    std::ranges::copy(triples, y.data<uint64_t>());
    return {y};
  }
};
NBLA_DEFINE_OP(ONNXNonMaxSuppression)

}  // namespace nbla::ops
