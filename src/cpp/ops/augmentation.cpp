// Random changes to training images.
#include "ops/augmentation.hpp"

#include "core/copy.hpp"
#include "core/scratch_vector.hpp"
#include "core/thread_pool.hpp"
#include "kernels/random.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/sampling.hpp"
#include "ops/window.hpp"

namespace nbla::ops {
namespace {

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

  void draw_table(int axis, int64_t sample) {
    const auto motion = static_cast<Motion>(args_.motion);
    const int64_t draw = draw_move(motion, generator_, axis, sample, args_.amounts[axis]);
    ScratchVector<int64_t>& table = tables_[axis];
    table.resize(target_.shape[axis]);
    for (int64_t i = 0; i < std::ssize(table); ++i)
      table[i] = source_index(motion, i, draw, source_.shape[axis]);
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

  void erase(const Eraser::Rectangle& area, float* y) const {
    const int64_t count = area.rows * area.columns;
    const Scratch scratch(count * sizeof(float));
    const float* next = scratch.as<float>();
    kernels::draw_uniform(area.noise, replacements[0], replacements[1], scratch.as<float>(), count);
    for (int64_t row = 0; row < area.rows; ++row) {
      for (int64_t column = 0; column < area.columns; ++column) y[area.offset(row, column)] = *next++;
    }
  }

  void run(const Call& call) const override {
    const View& y = call.out[0];
    if (call.in[0].data() != y.data()) copy(call.in[0], y);
    const Eraser eraser(*this, y.shape);
    const kernels::Threefry generator = generator_of(call);
    parallel_for(y.shape.count() / eraser.pixels(), n * eraser.pixels(), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane)
        eraser.for_each_rectangle(generator, plane, [&](const auto& area) { erase(area, y.data()); });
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

  // Writes where each pixel of the result lies in x: a plane of x coordinates, then one of y coordinates.
  static void write_positions(const Lens lens, int64_t height, int64_t width, float* positions) {
    for (int64_t row = 0; row < height; ++row) {
      for (int64_t column = 0; column < width; ++column, ++positions) {
        const auto [x, y] = lens(row, column);
        positions[0] = x;
        positions[height * width] = y;
      }
    }
  }

  // From channels-last pixels to the planes of the result.
  void write_planes(const Augmenter::Draws& draws, std::span<const Tint> tints, const float* pixels,
                    int64_t count, float* planes) const {
    const int64_t channels = std::ssize(tints);
    const bool noisy = noise != 0;
    if (noisy) kernels::draw_normal(draws.grain, 0, draws.noise, planes, channels * count);
    for (int64_t c = 0; c < channels; ++c, planes += count) {
      const Tint tint = tints[c];
      for (int64_t i = 0; i < count; ++i)
        planes[i] = tint(pixels[i * channels + c]) + (noisy ? planes[i] : 0);
    }
  }

  void run(const Call& call) const override {
    const Shape &in = call.in[0].shape, &out = call.out[0].shape;
    const Augmenter augmenter(*this, in, out);
    const int64_t channels = augmenter.channels(), count = out.dim(-2) * out.dim(-1);
    const kernels::Threefry generator = generator_of(call);
    parallel_for(out.count() / (channels * count), 8 * (channels + 4) * count,
                 [&](int64_t begin, int64_t end) {
                   const Scratch scratch((2 + channels) * count * sizeof(float));
                   float *const positions = scratch.as<float>(), *const pixels = positions + 2 * count;
                   const kernels::Points points = augmenter.points(count, positions);
                   ScratchVector<Tint> tints(channels);
                   for (int64_t image = begin; image < end; ++image) {
                     const Augmenter::Draws draws = augmenter.draw(generator, image, tints.data());
                     write_positions(draws.lens, out.dim(-2), out.dim(-1), positions);
                     kernels::gather_points(
                         points, call.in[0].data() + image * channels * in.dim(-2) * in.dim(-1), pixels);
                     write_planes(draws, tints, pixels, count, call.out[0].data() + image * channels * count);
                   }
                 });
  }
};
NBLA_DEFINE_OP(ImageAugmentation)

}  // namespace nbla::ops
