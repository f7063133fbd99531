// The short-time Fourier transform and its inverse.
#include "ops/stft.hpp"

#include "core/copy.hpp"
#include "core/scratch_vector.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"
#include "ops/unit_roots.hpp"
#include "schema/fourier.hpp"
#include "schema/padding.hpp"

namespace nbla::ops {
namespace {

constexpr int64_t largest_frame = 1 << 16;
constexpr double least_envelope = 1e-11;

void check_framing(int64_t size, int64_t fft_size, int64_t stride = 1) {
  check_number("fft_size", fft_size, 1, largest_frame);
  NBLA_REQUIRE(size >= 1 && size <= fft_size, "window_size must be from 1 to fft_size {}, got {}", fft_size,
               size);
  check_number("stride", stride, 1, INT32_MAX);
}

// The size of the frames that a window is for.
int64_t checked_frame_size(const Value& window, int64_t stride) {
  check_rank("window", window.shape(), 1);
  check_framing(window.dim(0), window.dim(0), stride);
  return window.dim(0);
}

template <class Args>
ScratchVector<double> window_values(const Args& args) {
  ScratchVector<double> window(args.fft_size);
  const UnitRoots roots(args.size);
  for (int64_t t = 0; t < args.size; ++t)
    window[(args.fft_size - args.size) / 2 + t] = args.level - (1 - args.level) * roots(t).re;
  return window;
}

// The sum of the squared windows that cover each sample.
class Envelope {
 public:
  explicit Envelope(const schema::InverseEnvelope& args) : sums_(window_values(args)), stride_(args.stride) {
    for (int64_t t = 0; t < args.fft_size; ++t)
      sums_[t] = sums_[t] * sums_[t] + (t >= stride_ ? sums_[t - stride_] : 0);
  }

  double at(int64_t position, int64_t frames) const {
    return endless(position) - endless(position - frames * stride_);
  }

 private:
  // For frames that start at 0 and never end.
  double endless(int64_t position) const {
    if (position >= std::ssize(sums_)) position -= round_up(position - std::ssize(sums_) + 1, stride_);
    return position < 0 ? 0 : sums_[position];
  }

  ScratchVector<double> sums_;
  int64_t stride_;
};

// What the arguments of both public ops say.
struct Framing {
  template <class Args>
  explicit Framing(const Args& args)
      : size(args.window_size),
        fft_size(args.fft_size),
        stride(args.stride),
        margin(args.center ? fft_size / 2 : 0),
        level(args.window_type == "hanning"   ? 0.5
              : args.window_type == "hamming" ? 0.54
                                              : 1) {
    check_framing(size, fft_size, stride);
  }

  int64_t span(int64_t frames) const { return (frames - 1) * stride + fft_size; }
  Value window() const { return emit(schema::CosineWindow{level, size, fft_size}); }

  // For the `length` samples within the margins. A few frames show every way in which the windows overlap.
  Value inverse_envelope(int64_t frames, int64_t length) const {
    const schema::InverseEnvelope args{level, size, fft_size, stride, frames, margin, length};
    const Envelope envelope(args);
    const int64_t few = std::min(frames, 2 * ceil_div(fft_size, stride) + 1);
    for (int64_t position = margin; position < span(few) - margin; ++position) {
      NBLA_REQUIRE(envelope.at(position, few) >= least_envelope,
                   "the windows must cover every sample, but with window_size {} and stride {} they are all "
                   "zero at sample {}. Use a smaller stride, center=True or another window_type",
                   size, stride, position - margin);
    }
    return emit(args);
  }

  int64_t size, fft_size, stride, margin;
  double level;
};

template <class Args>
kernels::Frames describe_frames(const Args& args, const Shape& x, const Shape& y, const View& window,
                                void* workspace) {
  return describe_frames(args, x, y, window, UnitRoots(window.shape[0]).tabulate(workspace));
}

int64_t bytes_of_roots(const View& window) { return round_up(8 * window.shape[0], 64); }

}  // namespace

struct CosineWindow : Kernel<schema::CosineWindow> {
  Types infer(const Values&) const override {
    check_framing(size, fft_size);
    return {{{fft_size}}};
  }
  void run(const Call& call) const override { std::ranges::copy(window_values(*this), call.out[0].data()); }
};
NBLA_DEFINE_OP(CosineWindow)

struct InverseEnvelope : Kernel<schema::InverseEnvelope> {
  Types infer(const Values&) const override {
    check_framing(size, fft_size, stride);
    check_number("start", start, 0, fft_size);
    Shape{frames, stride}.validate();
    return {{{length}}};
  }
  void run(const Call& call) const override {
    const Envelope envelope(*this);
    float* y = call.out[0].data();
    for (int64_t i = 0; i < length; ++i) {
      if (i >= fft_size + stride && start + i < frames * stride) {  // away from both ends, it repeats
        y[i] = y[i - stride];
      } else {
        const double sum = envelope.at(start + i, frames);
        y[i] = sum < least_envelope ? 0 : static_cast<float>(1 / sum);
      }
    }
  }
};
NBLA_DEFINE_OP(InverseEnvelope)

struct FrameSpectra : Kernel<schema::FrameSpectra> {
  Types infer(const Values& in) const override {
    const int64_t size = checked_frame_size(in[1], stride);
    NBLA_REQUIRE(in[0].ndim() == 2 && in[0].dim(1) >= size, "x must have rows of at least {} samples, got {}",
                 size, in[0].shape());
    const Shape y{in[0].dim(0), size / 2 + 1, (in[0].dim(1) - size) / stride + 1};
    return {{y}, {y}};
  }
  int64_t workspace(const Call& call) const override { return bytes_of_roots(call.in[1]); }
  void run(const Call& call) const override {
    kernels::frame_spectra(
        describe_frames(*this, call.in[0].shape, call.out[0].shape, call.in[1], call.workspace),
        call.in[0].data(), call.out[0].data(), call.out[1].data());
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override {
    g.add(0, emit(schema::OverlapAdd{stride, inverting, g.input_shape(0)[1]}, g.dy(0), g.dy(1), g.input(1)));
  }
};
NBLA_DEFINE_OP(FrameSpectra)

struct OverlapAdd : Kernel<schema::OverlapAdd> {
  Types infer(const Values& in) const override {
    const int64_t size = checked_frame_size(in[2], stride);
    const Shape& y = in[0].shape();
    check_rank("y_r", y, 3);
    for (const int i : {0, 1}) check_shape(info().input(i).name, in[i], y.with_dim(1, size / 2 + 1));
    NBLA_REQUIRE(y[2] > 0 && length >= size && y[2] - 1 <= (length - size) / stride,
                 "{} frames of {} samples with stride {} do not fit in length {}", y[2], size, stride,
                 length);
    return {{{y[0], length}}};
  }
  int64_t workspace(const Call& call) const override { return bytes_of_roots(call.in[2]); }
  void run(const Call& call) const override {
    fill(call.out[0], 0);
    kernels::overlap_add(
        describe_frames(*this, call.out[0].shape, call.in[0].shape, call.in[2], call.workspace),
        call.in[0].data(), call.in[1].data(), call.out[0].data());
  }
  Reads grad_reads(const GradQuery&) const override { return Reads::input(2); }
  void grad(Grad& g) const override {
    const Values spectra = emit_all(schema::FrameSpectra{stride, inverting}, {g.dy(), g.input(2)});
    for (int i = 0; i < 2; ++i) g.add(i, spectra[i]);
  }
};
NBLA_DEFINE_OP(OverlapAdd)

struct STFT : Composite<schema::STFT> {
  Values expand(const Values& in) const override {
    const Framing framing(*this);
    Value x = in[0];
    NBLA_REQUIRE(x.ndim() == 2, "x must have shape (batch, samples), got {}", x.shape());
    const int64_t room = x.dim(1) + 2 * framing.margin - fft_size;
    NBLA_REQUIRE(room >= 0 && x.dim(1) > 0, "x {} is too short for a frame of fft_size {}", x.shape(),
                 fft_size);
    NBLA_REQUIRE(!as_istft_backward || pad_mode == "constant",
                 "as_istft_backward needs pad_mode 'constant', got '{}'", pad_mode);
    if (as_istft_backward) x = x * framing.inverse_envelope(room / stride + 1, x.dim(1));
    if (center) x = emit(schema::Pad{{framing.margin, framing.margin}, pad_mode}, x);
    return emit_all(schema::FrameSpectra{stride, as_istft_backward}, {x, framing.window()});
  }
};
NBLA_DEFINE_OP(STFT)

struct ISTFT : Composite<schema::ISTFT> {
  Values expand(const Values& in) const override {
    const Framing framing(*this);
    const Shape& y = in[0].shape();
    NBLA_REQUIRE(y.ndim() == 3 && y[1] == fft_size / 2 + 1 && y[2] > 0 && in[1].shape() == y,
                 "y_r and y_i must both have shape (batch, {}, frames) for fft_size {}, got {} and {}",
                 fft_size / 2 + 1, fft_size, y, in[1].shape());
    Shape{y[2], stride}.validate();
    const int64_t span = framing.span(y[2]), length = span - 2 * framing.margin;
    const Value sum =
        emit(schema::OverlapAdd{stride, !as_stft_backward, span}, in[0], in[1], framing.window());
    if (!as_stft_backward)
      return {slice(sum, 1, framing.margin, length) * framing.inverse_envelope(y[2], length)};
    if (!center) return {sum};

    // The transpose of the padding is its gradient.
    Grad padding({{placeholder({{y[0], length}})}, {true}}, {sum}, {}, {sum});
    schema::Pad{{framing.margin, framing.margin}, pad_mode}.make()->grad(padding);
    return padding.results();
  }
};
NBLA_DEFINE_OP(ISTFT)

}  // namespace nbla::ops
