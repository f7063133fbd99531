// Element i of a draw is a function of generator(i) alone.
#pragma once

#include "kernels/dispatch.hpp"
#include "kernels/threefry.hpp"

namespace nbla::kernels {

// From [low, high).
NBLA_KERNEL(draw_uniform, void(Threefry generator, float low, float high, float* y, int64_t count));
NBLA_KERNEL(draw_integers, void(Threefry generator, int64_t low, int64_t high, int32_t* y, int64_t count));
NBLA_KERNEL(draw_normal, void(Threefry generator, float mean, float deviation, float* y, int64_t count));
NBLA_KERNEL(draw_gamma, void(Threefry generator, float k, float scale, float* y, int64_t count));
NBLA_KERNEL(draw_beta, void(Threefry generator, float alpha, float beta, float* y, int64_t count));

// y = x / (1 - p), or with probability p, y = 0 x. The elements are numbers first, first + step, ... of the
// draw. It runs on the calling thread, and y may be x.
NBLA_KERNEL(drop_out, void(Threefry generator, int64_t first, int64_t step, double p, const float* x,
                           float* y, int64_t count));

}  // namespace nbla::kernels
