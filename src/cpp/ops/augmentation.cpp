// Random changes to training images.
#include "schema/augmentation.hpp"

#include "core/copy.hpp"
#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "kernels/random.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/random.hpp"
#include "ops/sampling.hpp"
#include "ops/window.hpp"

namespace nbla::ops {
namespace {

enum class Motion { crop, flip, shift_repeating, shift_mirroring, shift_filling };

// Walks the arrays of a MoveAtRandom axis by axis, with a table of source indices for each. "Source" and
// "target" are named for the forward direction; the transpose adds the target into the source.
class Mover {
 public:
  Mover(const schema::MoveAtRandom& args, const Call& call)
      : args_(args),
        generator_(generator_of(call)),
        source_(args.transposed ? call.out[0] : call.in[0]),
        target_(args.transposed ? call.in[0] : call.out[0]),
        last_(target_.shape.ndim() - 1),
        tables_(last_ + 1) {
    for (; last_ > 0 && args.amounts[last_] == 0; --last_) run_ *= target_.shape[last_];
  }

  // Covers indices [begin, end) of `axis`. `sample` numbers the indices before it that count samples.
  void walk(int axis, int64_t begin, int64_t end, int64_t sample, float* source, float* target) {
    if (axis < args_.base_axis) draw_table(axis, sample);
    for (int a = axis; a <= last_ && axis == args_.base_axis; ++a) draw_table(a, sample);
    const int64_t* const table = tables_[axis].data();
    if (axis == last_ && run_ == 1) return move_elements(table, begin, end, source, target);
    const int64_t source_step = source_.shape.count(axis + 1, source_.shape.ndim());
    const int64_t target_step = target_.shape.count(axis + 1, target_.shape.ndim());
    for (int64_t i = begin; i < end; ++i) {
      float *const from = source + std::max<int64_t>(table[i], 0) * source_step, *const to =
                                                                                     target + i * target_step;
      if (table[i] < 0) {
        if (!args_.transposed) std::fill_n(to, target_step, args_.fill);
      } else if (axis < last_) {
        walk(axis + 1, 0, target_.shape[axis + 1], sample * target_.shape[axis] + i, from, to);
      } else if (args_.transposed) {
        std::transform(to, to + run_, from, from, std::plus());
      } else {
        std::copy_n(from, run_, to);
      }
    }
  }

 private:
  void move_elements(const int64_t* table, int64_t begin, int64_t end, float* source, float* target) const {
    const float fill = args_.fill;
    if (args_.transposed) {
      for (int64_t i = begin; i < end; ++i) {
        if (table[i] >= 0) source[table[i]] += target[i];
      }
    } else {
      for (int64_t i = begin; i < end; ++i) target[i] = table[i] >= 0 ? source[table[i]] : fill;
    }
  }

  // Negative where there is no source.
  int64_t source_index(int64_t index, int64_t draw, int64_t size) const {
    const int64_t moved = index + draw;
    switch (static_cast<Motion>(args_.motion)) {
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

  void draw_table(int axis, int64_t sample) {
    const int64_t most = args_.amounts[axis];
    const bool shifts = static_cast<Motion>(args_.motion) >= Motion::shift_repeating;
    const int64_t draw = most ? Dice(generator_.branch(axis), sample).integer(shifts ? -most : 0, most) : 0;
    ScratchVector<int64_t>& table = tables_[axis];
    table.resize(target_.shape[axis]);
    for (int64_t i = 0; i < std::ssize(table); ++i) table[i] = source_index(i, draw, source_.shape[axis]);
  }

  const schema::MoveAtRandom& args_;
  kernels::Threefry generator_;
  const View &source_, &target_;
  int last_;         // the axes after it never move,
  int64_t run_ = 1;  // and hold this many elements
  ScratchVector<ScratchVector<int64_t>> tables_;
};

// `list`, which applies to the last axes of x, with `rest` in front.
IntList for_all_axes(const char* name, const IntList& list, const Shape& x, const Shape& rest) {
  NBLA_REQUIRE(list.size() <= x.ndim(), "{} may have at most one entry for each axis of x {}, got {}", name,
               x, list);
  return rest.slice(0, x.ndim() - list.size()) + list;
}

Value move_at_random(const Values& in, Motion motion, const IntList& amounts, int64_t base_axis,
                     const Shape& shape, double fill = 0) {
  const int base = in[0].shape().boundary(base_axis, "base_axis");
  if (amounts == IntList(amounts.size(), 0)) return in[0];
  return emit(schema::MoveAtRandom{static_cast<int64_t>(motion), amounts, base, shape, fill}, in[0], in[1]);
}

void check_range(const char* name, const FloatList& range) {
  NBLA_REQUIRE(range.size() == 2, "{} must be a pair (low, high), got {} numbers", name, range.size());
  NBLA_REQUIRE(fits_float32(range[0]) && fits_float32(range[1]) && range[0] <= range[1],
               "{} must be finite, with the lower first, got ({}, {})", name, range[0], range[1]);
}

// Uniform in its logarithm.
double random_factor(Dice& dice, double low, double high) {
  return low * std::pow(high / low, dice.uniform());
}

}  // namespace

struct MoveAtRandom : Kernel<schema::MoveAtRandom> {
  Types infer(const Values& in) const override {
    const Shape &x = in[0].shape(), y = shape;
    const Shape &source = transposed ? y : x, &target = transposed ? x : y;
    y.validate();
    check_number("the rank of x", x.ndim(), 1, Shape::max_rank);
    check_length("shape", shape, x.ndim());
    check_length("amounts", amounts, x.ndim());
    check_shape("key", in[1], {2});
    check_enumerator("motion", motion, Motion::shift_filling);
    check_number("base_axis", base_axis, 0, x.ndim());
    const bool crops = static_cast<Motion>(motion) == Motion::crop;
    if (!crops) check_window_argument("amounts", amounts, x.ndim(), 0);
    for (int axis = 0; axis < x.ndim(); ++axis) {
      NBLA_REQUIRE(amounts[axis] >= 0 && source[axis] - target[axis] == (crops ? amounts[axis] : 0),
                   "amounts {} do not lead from shape {} to {}", amounts, source, target);
    }
    return {{y}};
  }
  void run(const Call& call) const override {
    const View &source = transposed ? call.out[0] : call.in[0],
               &target = transposed ? call.in[0] : call.out[0];
    if (transposed) core::fill(source, 0);
    if (target.shape.count() == 0) return;
    const auto walk = [&](int64_t begin, int64_t end) {
      Mover(*this, call).walk(0, begin, end, 0, source.data(), target.data());
    };
    if (transposed && amounts[0] != 0) return walk(0, target.shape[0]);  // its rows may share a source
    parallel_for(target.shape[0], 4 * target.shape.count(1, shape.size()), walk);
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    g.add(0, emit(Schema{motion, amounts, base_axis, g.input_shape(0), 0, !transposed}, g.dy(), g.input(1)));
  }
};
NBLA_DEFINE_OP(MoveAtRandom)

struct RandomCrop : Composite<schema::RandomCrop> {
  Values expand(const Values& in) const override {
    const Shape &x = in[0].shape(), y = for_all_axes("shape", shape, x, x);
    IntList room;
    for (int axis = 0; axis < x.ndim(); ++axis) {
      NBLA_REQUIRE(y[axis] >= 0 && y[axis] <= x[axis], "shape {} does not fit in x {}", shape, x);
      room.push_back(x[axis] - y[axis]);
    }
    return {move_at_random(in, Motion::crop, room, base_axis, y)};
  }
};
NBLA_DEFINE_OP(RandomCrop)

struct RandomFlip : Composite<schema::RandomFlip> {
  Values expand(const Values& in) const override {
    IntList flips(in[0].ndim(), 0);
    for (const int64_t axis : axes) flips[in[0].shape().axis(axis, "axes")] = 1;
    return {move_at_random(in, Motion::flip, flips, base_axis, in[0].shape())};
  }
};
NBLA_DEFINE_OP(RandomFlip)

struct RandomShift : Composite<schema::RandomShift> {
  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    check_window_argument("shifts", shifts, shifts.size(), 0);
    const Motion motion = border_mode == "nearest"   ? Motion::shift_repeating
                          : border_mode == "reflect" ? Motion::shift_mirroring
                                                     : Motion::shift_filling;
    const IntList amounts = for_all_axes("shifts", shifts, x, IntList(x.ndim(), 0));
    return {move_at_random(in, motion, amounts, base_axis, x, constant_value)};
  }
};
NBLA_DEFINE_OP(RandomShift)

struct RandomErase : Kernel<schema::RandomErase> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(x.ndim() == x.axis(base_axis, "base_axis") + 3,
                 "x must have channels and 2 spatial axes from base_axis {} on, got {}", base_axis, x);
    NBLA_REQUIRE(prob >= 0 && prob <= 1, "prob must be from 0 to 1, got {}", prob);
    NBLA_REQUIRE(n >= 0 && n <= 1 << 16, "n must be from 0 to 65536, got {}", n);
    check_range("area_ratios", area_ratios);
    check_range("aspect_ratios", aspect_ratios);
    check_range("replacements", replacements);
    NBLA_REQUIRE(area_ratios[0] >= 0, "area_ratios must not be negative, got {}", area_ratios[0]);
    check_positive("aspect_ratios", aspect_ratios[0]);
    return {in[0].type()};
  }

  struct Rectangle {
    int64_t top, left, bottom, right;  // the last two are just outside
  };

  // As in nnabla, a rectangle also takes the row below it and the column to its right.
  Rectangle draw_rectangle(Dice& dice, int64_t height, int64_t width) const {
    const double area = dice.uniform(area_ratios[0], area_ratios[1]) * height * width;
    const double aspect = dice.uniform(aspect_ratios[0], aspect_ratios[1]);
    const int64_t rows = std::min<double>(std::sqrt(area * aspect), height);
    const int64_t columns = std::min<double>(std::sqrt(area / aspect), width);
    const int64_t top = dice.integer(0, height - rows), left = dice.integer(0, width - columns);
    return {top, left, std::min(top + rows + 1, height), std::min(left + columns + 1, width)};
  }

  void erase(const Rectangle& area, kernels::Threefry noise, float* plane, int64_t width,
             int64_t step) const {
    const int64_t columns = area.right - area.left, count = (area.bottom - area.top) * columns;
    const Scratch scratch(count * sizeof(float));
    const float* next = scratch.as<float>();
    kernels::draw_uniform(noise, replacements[0], replacements[1], scratch.as<float>(), count);
    for (int64_t row = area.top; row < area.bottom; ++row) {
      for (int64_t column = area.left; column < area.right; ++column)
        plane[(row * width + column) * step] = *next++;
    }
  }

  void run(const Call& call) const override {
    const View& y = call.out[0];
    if (call.in[0].data() != y.data()) copy(call.in[0], y);
    const int64_t channels = y.shape.dim(channel_last ? -1 : -3);
    const int64_t height = y.shape.dim(-2 - channel_last), width = y.shape.dim(-1 - channel_last);
    const int64_t pixels = height * width;
    const kernels::Threefry places = generator_of(call).branch(0), noise = generator_of(call).branch(1);
    parallel_for(y.shape.count() / pixels, n * pixels, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const int64_t image = plane / channels;
        float* const first =
            y.data() + (channel_last ? image * channels * pixels + plane % channels : plane * pixels);
        Dice dice(places, share ? image : plane);
        for (int64_t i = 0; i < n; ++i) {
          if (dice.uniform() >= prob) continue;
          erase(draw_rectangle(dice, height, width), noise.branch(plane).branch(i), first, width,
                channel_last ? channels : 1);
        }
      }
    });
  }
  bool can_overwrite(int input, int) const override { return input == 0; }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    Schema with_zeros = *this;
    with_zeros.replacements = {0, 0};
    g.add(0, ste_fine_grained ? emit(with_zeros, g.dy(), g.input(1)) : g.dy());
  }
};
NBLA_DEFINE_OP(RandomErase)

struct ImageAugmentation : Kernel<schema::ImageAugmentation> {
  Types infer(const Values& in) const override {
    const Shape &x = in[0].shape(), y = for_all_axes("shape", shape, x, x);
    const int lead = x.ndim() - 2;
    NBLA_REQUIRE(lead >= 0, "x must have shape (..., height, width), got {}", x);
    NBLA_REQUIRE(y.slice(0, lead) == x.slice(0, lead),
                 "shape may change only the last two sizes of x {}, got {}", x, shape);
    check_window_argument("the height and width of x", x.slice(lead, x.ndim()), 2, 1);
    NBLA_REQUIRE(x.count(lead, x.ndim()) <= INT32_MAX, "an image must have under 2^31 pixels, got x {}", x);
    check_window_argument("pad", pad, 2, 0);
    check_positive("min_scale", min_scale);
    check_positive("max_scale", max_scale);
    check_positive("aspect_ratio", aspect_ratio);
    check_positive("contrast", contrast);
    for (const double number : {angle, distortion, brightness, contrast_center, noise}) {
      NBLA_REQUIRE(fits_float32(number),
                   "angle, distortion, brightness, contrast_center and noise must be finite, got {}", number);
    }
    return {{y}};
  }
  void arrange(Arrangement& a) const override {
    const int ndim = a.output_shape(0).ndim();
    if (ndim >= 3) a.require(0, with_axis_last(ndim, ndim - 3));
  }

  // One axis of the way from the result to x, before the turn.
  struct Axis {
    Axis(Dice& dice, int64_t in, int64_t out, int64_t pad, double scale, bool may_flip)
        : half(out / 2.f), per_half(1 / half), step((may_flip && dice.coin() ? -1 : 1) / scale) {
      centre = (dice.uniform() * ((in + 2 * pad) * scale - out) + (out - 1) / 2.0) / scale - pad;
    }
    // From -1 to 1 across the result.
    float unit(float index) const { return (index - half) * per_half; }
    // From `centre`, in pixels of x, where the lens stretches by 1 + `extra`.
    float distance(float index, float extra) const { return ((index - half) * (1 + extra) + 0.5f) * step; }

    float half, per_half, step, centre;
  };

  // Writes where each pixel of the result lies in x: a plane of x coordinates, then one of y coordinates.
  void draw_positions(Dice& dice, const Shape& in, const Shape& out, float* positions) const {
    const double scale = random_factor(dice, min_scale, max_scale);
    const double stretch = std::sqrt(random_factor(dice, 1 / aspect_ratio, aspect_ratio));
    const Axis x(dice, in.dim(-1), out.dim(-1), pad[1], scale * stretch, flip_lr);
    const Axis y(dice, in.dim(-2), out.dim(-2), pad[0], scale / stretch, flip_ud);
    const float turn = dice.uniform(-angle, angle), cosine = std::cos(turn), sine = std::sin(turn);
    const float bulge = std::expm1(dice.uniform(-distortion, distortion));
    const int64_t height = out.dim(-2), width = out.dim(-1);
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < width; ++column, ++positions) {
        const float u = x.unit(column), v = y.unit(row), extra = bulge * (1 - u * u - v * v);
        const float across = x.distance(column, extra), down = y.distance(row, extra);
        positions[0] = x.centre + cosine * across - sine * down;
        positions[height * width] = y.centre + sine * across + cosine * down;
      }
    }
  }

  // From channels-last pixels to the planes of the result.
  void tint(Dice& dice, kernels::Threefry generator, const float* pixels, int64_t channels, int64_t count,
            float* planes) const {
    if (noise != 0) kernels::draw_normal(generator, 0, dice.uniform(0, noise), planes, channels * count);
    double offset = 0, gain = 1;
    for (int64_t c = 0; c < channels; ++c, planes += count) {
      if (c == 0 || brightness_each) offset = dice.uniform(-brightness, brightness);
      if (c == 0 || contrast_each) gain = random_factor(dice, 1 / contrast, contrast);
      const float slope = gain, intercept = (offset - contrast_center) * gain + contrast_center;
      const bool noisy = noise != 0;
      for (int64_t i = 0; i < count; ++i)
        planes[i] = pixels[i * channels + c] * slope + intercept + (noisy ? planes[i] : 0);
    }
  }

  void run(const Call& call) const override {
    const Shape &in = call.in[0].shape, &out = call.out[0].shape;
    const int64_t channels = in.ndim() >= 3 ? in.dim(-3) : 1, count = out.dim(-2) * out.dim(-1);
    const kernels::Threefry settings = generator_of(call).branch(0), grain = generator_of(call).branch(1);
    parallel_for(
        out.count() / (channels * count), 8 * (channels + 4) * count, [&](int64_t begin, int64_t end) {
          const Scratch scratch((2 + channels) * count * sizeof(float));
          float *const positions = scratch.as<float>(), *const pixels = positions + 2 * count;
          const kernels::Points points{.batch = 1,
                                       .channels = channels,
                                       .count = count,
                                       .rank = 2,
                                       .axes = {{in.dim(-1), 1, 0, false}, {in.dim(-2), 1, 0, false}},
                                       .border = Border::repeat,
                                       .nearest = false,
                                       .positions = positions,
                                       .batch_stride = 0,
                                       .axis_stride = count,
                                       .point_stride = 1};
          for (int64_t image = begin; image < end; ++image) {
            Dice dice(settings, image);
            draw_positions(dice, in, out, positions);
            kernels::gather_points(points, call.in[0].data() + image * channels * in.dim(-2) * in.dim(-1),
                                   pixels);
            tint(dice, grain.branch(image), pixels, channels, count,
                 call.out[0].data() + image * channels * count);
          }
        });
  }
};
NBLA_DEFINE_OP(ImageAugmentation)

}  // namespace nbla::ops
