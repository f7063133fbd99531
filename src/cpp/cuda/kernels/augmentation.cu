// Random changes to training images.
#include "ops/augmentation.hpp"

#include "core/copy.hpp"
#include "cuda/kernel.hpp"
#include "cuda/kernels/corners.hpp"
#include "cuda/kernels/draws.hpp"
#include "cuda/launch.hpp"

namespace nbla::cuda {
namespace {

// A thread for each element of the target. The transpose adds the target into the source.
struct MoveElement {
  struct Axis {
    Divisor inside;  // the elements of the target within one index
    int64_t source_size, target_size, amount;
  };

  Motion motion;
  int rank, base_axis;
  bool transposed;
  float fill;
  Axis axes[most_indexed_loops];
  const RandomKey* key;
  float *source, *target;

  NBLA_DEVICE void operator()(int64_t element) const {
    const kernels::Threefry generator = generator_of(*key);
    int64_t from = 0, sample = 0, rest = element;
    for (int a = 0; a < rank && from >= 0; ++a) {
      const Axis& axis = axes[a];
      const Divisor::Result step = axis.inside.divide(rest);
      const int64_t draw = draw_move(motion, generator, a, sample, axis.amount);
      const int64_t index = source_index(motion, step.quotient, draw, axis.source_size);
      from = index < 0 ? -1 : from * axis.source_size + index;
      if (a < base_axis) sample = sample * axis.target_size + step.quotient;
      rest = step.remainder;
    }
    if (!transposed) {
      target[element] = from < 0 ? fill : source[from];
    } else if (from >= 0) {
      atomic_add(source + from, target[element]);
    }
  }
};

void move_at_random(Gpu& gpu, const schema::MoveAtRandom& args, const Call& call) {
  const View &source = args.transposed ? call.out[0] : call.in[0],
             &target = args.transposed ? call.in[0] : call.out[0];
  if (args.transposed) fill(source, 0);
  MoveElement move{static_cast<Motion>(args.motion),
                   target.shape.ndim(),
                   static_cast<int>(args.base_axis),
                   args.transposed,
                   static_cast<float>(args.fill),
                   {},
                   key_of(call),
                   source.data(),
                   target.data()};
  for (int a = 0; a < move.rank; ++a)
    move.axes[a] = {Divisor(target.shape.count(a + 1, move.rank)), source.shape[a], target.shape[a],
                    args.amounts[a]};
  for_each(gpu, target.shape.count(), move);
}

OpPtr make_mover(const Request& request) {
  if (request.inputs[0].ndim() > most_indexed_loops) return nullptr;
  return PlainKernel<schema::MoveAtRandom, move_at_random>::make(request);
}

void erase(Gpu& gpu, const schema::RandomErase& args, const Call& call) {
  float* const y = call.out[0].data();
  if (call.in[0].data() != y) copy(call.in[0], call.out[0]);
  const Eraser eraser(args, call.out[0].shape);
  const RandomKey* const key = key_of(call);
  const float low = args.replacements[0], high = args.replacements[1];
  const int64_t planes = call.out[0].shape.count() / eraser.pixels();
  for_each_team(gpu, planes, eraser.pixels(), [=] NBLA_DEVICE(int64_t plane, const Team& team) {
    eraser.for_each_rectangle(generator_of(*key), plane, [&](const Eraser::Rectangle& area) {
      team.for_each(area.rows * area.columns, [&](int64_t i) {
        y[area.offset(i / area.columns, i % area.columns)] = uniform_at(area.noise, i, low, high);
      });
    });
  });
}

void augment(Gpu& gpu, const schema::ImageAugmentation& args, const Call& call) {
  const Shape &in = call.in[0].shape, &out = call.out[0].shape;
  const Augmenter augmenter(args, in, out);
  const int64_t channels = augmenter.channels(), width = out.dim(-1), pixels = out.dim(-2) * width;
  const int64_t images = out.count() / (channels * pixels), image_floats = in.count() / images;
  const Storage all_draws(images * sizeof(Augmenter::Draws), &gpu),
      all_tints(images * channels * sizeof(Tint), &gpu);
  auto* const draws = static_cast<Augmenter::Draws*>(all_draws.memory());
  auto* const tints = static_cast<Tint*>(all_tints.memory());
  const RandomKey* const key = key_of(call);
  for_each(gpu, images, [=] NBLA_DEVICE(int64_t image) {
    draws[image] = augmenter.draw(generator_of(*key), image, tints + image * channels);
  });

  const kernels::Points points = augmenter.points(1, nullptr);
  const float* const x = call.in[0].data();
  float* const y = call.out[0].data();
  const bool noisy = args.noise != 0;
  for_each(gpu, out.count(), [=] NBLA_DEVICE(int64_t i) {
    const int64_t plane = i / pixels, image = plane / channels, pixel = i % pixels;
    const Augmenter::Draws& own = draws[image];
    const Lens::Position at = own.lens(pixel / width, pixel % width);
    const float position[] = {at.x, at.y};
    const float value =
        tints[plane](Corners(points, position).read(x + image * image_floats + plane % channels));
    y[i] = value + (noisy ? normal_at(own.grain, i % (channels * pixels), 0, own.noise) : 0);
  });
}

}  // namespace

NBLA_KERNEL_MAKER(MoveAtRandom, make_mover)
NBLA_DEVICE_KERNEL(RandomErase, erase)
NBLA_DEVICE_KERNEL(ImageAugmentation, augment)

}  // namespace nbla::cuda
