// What the random changes to training images draw, and what each draw means. The CPU and devices share this.
#pragma once

#include "kernels/sampling.hpp"
#include "ops/random.hpp"
#include "schema/augmentation.hpp"

namespace nbla::ops {

enum class Motion { crop, flip, shift_repeating, shift_mirroring, shift_filling };

// The draw of a MoveAtRandom along one axis. `sample` numbers the indices before the axis that count samples.
NBLA_INLINE int64_t draw_move(Motion motion, kernels::Threefry generator, int axis, int64_t sample,
                              int64_t most) {
  const bool shifts = motion >= Motion::shift_repeating;
  return most ? Dice(generator.branch(axis), sample).integer(shifts ? -most : 0, most) : 0;
}

// Negative where there is no source.
NBLA_INLINE int64_t source_index(Motion motion, int64_t index, int64_t draw, int64_t size) {
  const int64_t moved = index + draw;
  switch (motion) {
    case Motion::crop: return moved;
    case Motion::flip: return draw ? size - 1 - index : index;
    case Motion::shift_repeating: return std::clamp<int64_t>(moved, 0, size - 1);
    case Motion::shift_mirroring: {
      const int64_t phase = (moved < 0 ? -1 - moved : moved) % (2 * size);
      return std::min(phase, 2 * size - 1 - phase);
    }
    default: return moved < size ? moved : -1;
  }
}

// The rectangles that a RandomErase fills in each plane of a contiguous array.
class Eraser {
 public:
  struct Rectangle {
    int64_t rows, columns;
    int64_t first, row_step, column_step;  // in elements of the array
    kernels::Threefry noise;               // of its elements, row by row

    NBLA_INLINE int64_t offset(int64_t row, int64_t column) const {
      return first + row * row_step + column * column_step;
    }
  };

  Eraser(const schema::RandomErase& args, const Shape& x)
      : prob_(args.prob),
        areas_{args.area_ratios[0], args.area_ratios[1]},
        aspects_{args.aspect_ratios[0], args.aspect_ratios[1]},
        attempts_(args.n),
        channels_(x.dim(args.channel_last ? -1 : -3)),
        height_(x.dim(-2 - args.channel_last)),
        width_(x.dim(-1 - args.channel_last)),
        share_(args.share),
        channel_last_(args.channel_last) {}

  int64_t pixels() const { return height_ * width_; }

  // As in nnabla, a rectangle also takes the row below it and the column to its right.
  template <class Visit>
  NBLA_INLINE void for_each_rectangle(kernels::Threefry generator, int64_t plane, const Visit& visit) const {
    const int64_t image = plane / channels_, pixels = height_ * width_, step = channel_last_ ? channels_ : 1;
    const int64_t origin = channel_last_ ? image * channels_ * pixels + plane % channels_ : plane * pixels;
    Dice dice(generator.branch(0), share_ ? image : plane);
    for (int64_t i = 0; i < attempts_; ++i) {
      if (dice.uniform() >= prob_) continue;
      const double area = dice.uniform(areas_[0], areas_[1]) * height_ * width_;
      const double aspect = dice.uniform(aspects_[0], aspects_[1]);
      const int64_t rows = std::min<double>(std::sqrt(area * aspect), height_);
      const int64_t columns = std::min<double>(std::sqrt(area / aspect), width_);
      const int64_t top = dice.integer(0, height_ - rows), left = dice.integer(0, width_ - columns);
      visit(Rectangle{std::min(rows + 1, height_ - top), std::min(columns + 1, width_ - left),
                      origin + (top * width_ + left) * step, width_ * step, step,
                      generator.branch(1).branch(plane).branch(i)});
    }
  }

 private:
  double prob_, areas_[2], aspects_[2];
  int64_t attempts_, channels_, height_, width_;
  bool share_, channel_last_;
};

// The way from a pixel of an ImageAugmentation's result to its position in x.
struct Lens {
  // One axis, before the turn.
  struct Axis {
    // From -1 to 1 across the result.
    NBLA_INLINE float unit(float index) const { return (index - half) * per_half; }
    // From `centre`, in pixels of x, where the lens stretches by 1 + `extra`.
    NBLA_INLINE float distance(float index, float extra) const {
      return ((index - half) * (1 + extra) + 0.5f) * step;
    }

    float half, per_half, step, centre;
  };
  struct Position {
    float x, y;
  };

  NBLA_INLINE Position operator()(float row, float column) const {
    const float u = x.unit(column), v = y.unit(row), extra = bulge * (1 - u * u - v * v);
    const float across = x.distance(column, extra), down = y.distance(row, extra);
    return {x.centre + cosine * across - sine * down, y.centre + sine * across + cosine * down};
  }

  Axis x, y;
  float cosine, sine, bulge;
};

// The brightness and contrast of one channel.
struct Tint {
  NBLA_INLINE float operator()(float value) const { return value * slope + intercept; }

  float slope, intercept;
};

// The draws of an ImageAugmentation.
class Augmenter {
 public:
  struct Draws {
    Lens lens;
    float noise;              // its standard deviation
    kernels::Threefry grain;  // of the elements of the image, in logical order
  };

  Augmenter(const schema::ImageAugmentation& args, const Shape& x, const Shape& y)
      : channels_(x.ndim() >= 3 ? x.dim(-3) : 1),
        across_{x.dim(-1), y.dim(-1), args.pad[1], args.flip_lr},
        down_{x.dim(-2), y.dim(-2), args.pad[0], args.flip_ud},
        min_scale_(args.min_scale),
        max_scale_(args.max_scale),
        aspect_ratio_(args.aspect_ratio),
        angle_(args.angle),
        distortion_(args.distortion),
        noise_(args.noise),
        brightness_(args.brightness),
        contrast_(args.contrast),
        contrast_center_(args.contrast_center),
        brightness_each_(args.brightness_each),
        contrast_each_(args.contrast_each) {}

  int64_t channels() const { return channels_; }

  // How an image is read at `count` positions: all their x coordinates, and then all their y coordinates.
  kernels::Points points(int64_t count, const float* positions) const {
    return {.batch = 1,
            .channels = channels_,
            .count = count,
            .rank = 2,
            .axes = {{across_.in, 1, 0, false}, {down_.in, 1, 0, false}},
            .border = kernels::Border::repeat,
            .nearest = false,
            .positions = positions,
            .batch_stride = 0,
            .axis_stride = count,
            .point_stride = 1};
  }

  // Also writes a tint for each channel.
  NBLA_INLINE Draws draw(kernels::Threefry generator, int64_t image, Tint* tints) const {
    Dice dice(generator.branch(0), image);
    const Lens lens = draw_lens(dice);
    const float noise = noise_ != 0 ? dice.uniform(0, noise_) : 0;
    double offset = 0, gain = 1;
    for (int64_t c = 0; c < channels_; ++c) {
      if (c == 0 || brightness_each_) offset = dice.uniform(-brightness_, brightness_);
      if (c == 0 || contrast_each_) gain = random_factor(dice, 1 / contrast_, contrast_);
      tints[c] = {static_cast<float>(gain),
                  static_cast<float>((offset - contrast_center_) * gain + contrast_center_)};
    }
    return {lens, noise, generator.branch(1).branch(image)};
  }

 private:
  struct Side {
    int64_t in, out, pad;
    bool may_flip;
  };

  // Uniform in its logarithm.
  static NBLA_INLINE double random_factor(Dice& dice, double low, double high) {
    return low * std::pow(high / low, dice.uniform());
  }

  static NBLA_INLINE Lens::Axis draw_axis(Dice& dice, const Side& side, double scale) {
    const float half = side.out / 2.f, step = (side.may_flip && dice.coin() ? -1 : 1) / scale;
    const double room = (side.in + 2 * side.pad) * scale - side.out;
    const float centre = (dice.uniform() * room + (side.out - 1) / 2.0) / scale - side.pad;
    return {half, 1 / half, step, centre};
  }

  NBLA_INLINE Lens draw_lens(Dice& dice) const {
    const double scale = random_factor(dice, min_scale_, max_scale_);
    const double stretch = std::sqrt(random_factor(dice, 1 / aspect_ratio_, aspect_ratio_));
    const Lens::Axis x = draw_axis(dice, across_, scale * stretch),
                     y = draw_axis(dice, down_, scale / stretch);
    const float turn = dice.uniform(-angle_, angle_);
    const float bulge = std::expm1(dice.uniform(-distortion_, distortion_));
    return {x, y, std::cos(turn), std::sin(turn), bulge};
  }

  int64_t channels_;
  Side across_, down_;
  double min_scale_, max_scale_, aspect_ratio_, angle_, distortion_;
  double noise_, brightness_, contrast_, contrast_center_;
  bool brightness_each_, contrast_each_;
};

}  // namespace nbla::ops
