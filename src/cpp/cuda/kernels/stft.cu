// The short-time Fourier transform and its transpose. Frames are short, so each result is a plain sum.
#include "ops/stft.hpp"

#include "cuda/kernel.hpp"
#include "cuda/launch.hpp"
#include "kernels/range.hpp"
#include "ops/unit_roots.hpp"
#include "schema/fourier.hpp"

namespace nbla::cuda {
namespace {

using kernels::Frames;

Storage upload_roots(Gpu& gpu, const View& window) {
  std::vector<float> roots(2 * window.shape[0]);
  return gpu.uploaded(UnitRoots(window.shape[0]).tabulate(roots.data()), roots.size() * sizeof(float));
}

// Calls visit(i, root) with the root number i * step, for each i below `count`.
template <class Visit>
NBLA_DEVICE void for_each_root(const Frames& f, int64_t step, int64_t count, const Visit& visit) {
  for (int64_t i = 0, t = 0; i < count; ++i, t += t + step < f.size ? step : step - f.size)
    visit(i, f.roots + 2 * t);
}

void frame_spectra(Gpu& gpu, const schema::FrameSpectra& args, const Call& call) {
  const Storage roots = upload_roots(gpu, call.in[1]);
  const Frames f = describe_frames(args, call.in[0].shape, call.out[0].shape, call.in[1],
                                   static_cast<float*>(roots.memory()));
  const float* const x = call.in[0].data();
  float *const real = call.out[0].data(), *const imaginary = call.out[1].data();
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    const int64_t bins = f.size / 2 + 1, bin = i / f.frames % bins;
    const float* const frame = x + i / f.frames / bins * f.length + i % f.frames * f.stride;
    double re = 0, im = 0;
    for_each_root(f, bin, f.size, [&](int64_t t, const float* root) {
      re += frame[t] * f.window[t] * root[0];
      im += frame[t] * f.window[t] * root[1];
    });
    real[i] = static_cast<float>(re) * (f.is_edge(bin) ? f.edge_weight : f.weight);
    imaginary[i] = f.is_edge(bin) ? 0 : static_cast<float>(im) * f.weight;
  });
}

void overlap_add(Gpu& gpu, const schema::OverlapAdd& args, const Call& call) {
  const Storage roots = upload_roots(gpu, call.in[2]);
  const Frames f = describe_frames(args, call.out[0].shape, call.in[0].shape, call.in[2],
                                   static_cast<float*>(roots.memory()));
  const float *const real = call.in[0].data(), *const imaginary = call.in[1].data();
  float* const x = call.out[0].data();
  for_each(gpu, call.out[0].shape.count(), [=] NBLA_DEVICE(int64_t i) {
    const int64_t bins = f.size / 2 + 1, position = i % f.length;
    double total = 0;
    int64_t frame = kernels::lesser(position / f.stride, f.frames - 1);
    for (int64_t t = position - frame * f.stride; frame >= 0 && t < f.size; --frame, t += f.stride) {
      double sum = 0;
      for_each_root(f, t, bins, [&](int64_t bin, const float* root) {
        const int64_t at = (i / f.length * bins + bin) * f.frames + frame;
        sum += f.is_edge(bin) ? f.edge_weight * real[at] * root[0]
                              : f.weight * (real[at] * root[0] + imaginary[at] * root[1]);
      });
      total += sum * f.window[t];
    }
    x[i] = static_cast<float>(total);
  });
}

}  // namespace

NBLA_DEVICE_KERNEL(FrameSpectra, frame_spectra)
NBLA_DEVICE_KERNEL(OverlapAdd, overlap_add)

}  // namespace nbla::cuda
