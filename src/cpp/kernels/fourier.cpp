#include "kernels/fourier.hpp"

#include "core/thread_pool.hpp"
#include "kernels/transpose.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

struct Complex {
  Vec re, im;
};

NBLA_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
NBLA_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
NBLA_INLINE Complex operator*(Complex a, Vec b) { return {a.re * b, a.im * b}; }
NBLA_INLINE Complex operator*(Complex a, Complex b) {
  return {fma(a.re, b.re, -(a.im * b.im)), fma(a.re, b.im, a.im * b.re)};
}
NBLA_INLINE Complex conjugate(Complex a) { return {a.re, -a.im}; }
NBLA_INLINE Complex times_i(Complex a) { return {-a.im, a.re}; }

// The product of complex numbers whose real and imaginary parts are in neighbouring lanes.
NBLA_INLINE Vec times_pairs(Vec a, Vec b) {
  const Ints lane = lane_numbers();
  const Vec crossed = permute(a, lane ^ 1) * permute(b, lane | 1);
  return fma(a, permute(b, lane & ~1), select(is_nonzero(lane & 1), crossed, -crossed));
}

// Every `step`-th entry of a table of roots of unity.
struct Roots {
  const float* table;
  int64_t step;

  NBLA_INLINE Complex operator[](int64_t index) const {
    return {table[2 * index * step], table[2 * index * step + 1]};
  }
};

// A pass of Stockham's algorithm, which needs no reordering. x holds `stride` interleaved signals of
// radix * count elements; y gets radix * stride signals of `count` elements. x may be spoilt.
struct ButterflyStage {
  Complex *x, *y;
  int64_t count, stride;
  Roots roots;  // of the whole length
};

void radix_2(ButterflyStage pass) {
  const auto [x, y, count, stride, roots] = pass;
  for (int64_t p = 0; p < count; ++p) {
    const Complex twiddle = roots[p * stride];
    for (int64_t q = 0; q < stride; ++q) {
      const Complex a = x[p * stride + q], b = x[(p + count) * stride + q];
      y[2 * p * stride + q] = a + b;
      y[(2 * p + 1) * stride + q] = (a - b) * twiddle;
    }
  }
}

void radix_4(ButterflyStage pass) {
  const auto [x, y, count, stride, roots] = pass;
  const int64_t gap = count * stride;
  for (int64_t p = 0; p < count; ++p) {
    const Complex w1 = roots[p * stride], w2 = roots[2 * p * stride], w3 = roots[3 * p * stride];
    for (int64_t q = 0; q < stride; ++q) {
      const Complex* in = x + p * stride + q;
      Complex* out = y + 4 * p * stride + q;
      const Complex even_sum = in[0] + in[2 * gap], even_difference = in[0] - in[2 * gap];
      const Complex odd_sum = in[gap] + in[3 * gap], odd_difference = times_i(in[gap] - in[3 * gap]);
      out[0] = even_sum + odd_sum;
      out[stride] = (even_difference - odd_difference) * w1;
      out[2 * stride] = (even_sum - odd_sum) * w2;
      out[3 * stride] = (even_difference + odd_difference) * w3;
    }
  }
}

// Elements j and radix - j meet conjugate roots, so their sum takes the cosines and their difference the
// sines.
NBLA_INLINE void odd_radix(ButterflyStage pass, int64_t radix) {
  const auto [x, y, count, stride, roots] = pass;
  const int64_t gap = count * stride;
  for (int64_t p = 0; p < count; ++p) {
    for (int64_t q = 0; q < stride; ++q) {
      Complex *in = x + p * stride + q, *out = y + radix * p * stride + q;
      Complex total = in[0];
      for (int64_t j = 1; 2 * j < radix; ++j) {
        const Complex a = in[j * gap], b = in[(radix - j) * gap];
        in[j * gap] = a + b;
        in[(radix - j) * gap] = a - b;
        total = total + (a + b);
      }
      out[0] = total;
      for (int64_t k = 1; 2 * k < radix; ++k) {
        Complex cosines = in[0], sines{0, 0};
        for (int64_t j = 1, turn = k; 2 * j < radix; ++j, turn += turn + k < radix ? k : k - radix) {
          const Complex root = roots[turn * gap];
          cosines = cosines + in[j * gap] * root.re;
          sines = sines + in[(radix - j) * gap] * root.im;
        }
        out[k * stride] = (cosines + times_i(sines)) * roots[k * p * stride];
        out[(radix - k) * stride] = (cosines - times_i(sines)) * roots[(radix - k) * p * stride];
      }
    }
  }
}

// `lanes` signals, and the room to transform them.
class Signals {
 public:
  Signals(int64_t length, Roots roots)
      : length_(length),
        roots_(roots),
        memory_(2 * (length + slack) * sizeof(Complex)),
        data_(memory_.as<Complex>()),
        spare_(data_ + length + slack) {}

  Complex* data() const { return data_; }
  // The real and imaginary parts in turn.
  Vec* parts() const { return reinterpret_cast<Vec*>(data_); }

  void transform() {
    int64_t count = length_, stride = 1;
    for (int64_t radix = 4; count > 1; radix = radix == 4 ? 2 : (radix + 1) | 1) {
      for (; count % radix == 0; stride *= radix) {
        count /= radix;
        const ButterflyStage pass{data_, spare_, count, stride, roots_};
        switch (radix) {
          case 2: radix_2(pass); break;
          case 3: odd_radix(pass, 3); break;
          case 4: radix_4(pass); break;
          case 5: odd_radix(pass, 5); break;
          default: odd_radix(pass, radix);
        }
        spare_ = data_;
        data_ = pass.y;
      }
    }
  }

 private:
  // Lets `for_each_stretch` read whole squares, and keeps the two halves out of each other's cache sets.
  static constexpr int64_t slack = lanes / 2 + 1;

  int64_t length_;
  Roots roots_;
  Scratch memory_;
  Complex *data_, *spare_;
};

// Undoes `for_each_column`: calls use(row, first, count, vector) with up to `lanes` adjacent values of a row.
template <class Use>
NBLA_INLINE void for_each_stretch(const Vec* columns, int64_t rows, int64_t size, Use use) {
  for (int64_t first = 0; first < size; first += lanes) {
    const int64_t count = lesser(lanes, size - first);
    for_each_column(reinterpret_cast<const float*>(columns + first), lanes, lanes, lanes,
                    [&](int64_t row, Vec stretch) NBLA_INLINE_LAMBDA {
                      if (row < rows) use(row, first, count, stretch);
                    });
  }
}

// Exchanging the real and imaginary parts, before and after, gives the inverse transform.

// `count` signals that lie one after the other.
void transform_rows(const Fourier& t, Signals& signals, int64_t count, const float* x, float* y) {
  const int64_t size = 2 * t.length, flip = t.inverse;
  const Vec scale = t.scale;
  const Ints order = lane_numbers() ^ static_cast<int32_t>(flip);
  Vec* parts = signals.parts();
  for_each_column(x, size, count, size, [&](int64_t j, Vec column) { parts[j ^ flip] = column * scale; });
  signals.transform();
  for_each_stretch(signals.parts(), count, size, [&](int64_t row, int64_t first, int64_t used, Vec stretch) {
    permute(stretch, order).store(y + row * size + first, used);
  });
}

// `count` signals whose elements lie side by side. The first lanes / 2 go to the even lanes.
void load_columns(const Fourier& t, Signals& signals, int64_t count, const float* x) {
  const int64_t low = lesser(2 * count, lanes), high = 2 * count - low, step = 2 * t.inner;
  for (int64_t j = 0; j < t.length; ++j) {
    Vec a = Vec::load(x + j * step, low), b = Vec::load(x + j * step + low, high);
    exchange<1>(a, b);
    signals.data()[j] = (t.inverse ? Complex{b, a} : Complex{a, b}) * t.scale;
  }
}

void store_columns(const Fourier& t, const Signals& signals, int64_t count, float* y) {
  const int64_t low = lesser(2 * count, lanes), high = 2 * count - low, step = 2 * t.inner;
  for (int64_t j = 0; j < t.length; ++j) {
    const Complex z = signals.data()[j];
    Vec a = t.inverse ? z.im : z.re, b = t.inverse ? z.re : z.im;
    exchange<1>(a, b);
    a.store(y + j * step, low);
    b.store(y + j * step + low, high);
  }
}

void store_columns_as_rows(const Fourier& t, const Signals& signals, int64_t count, const float* twiddles,
                           float* y) {
  const int64_t size = 2 * t.length;
  const Ints order = lane_numbers() ^ static_cast<int32_t>(t.inverse);
  for_each_stretch(signals.parts(), lanes, size, [&](int64_t lane, int64_t first, int64_t used, Vec stretch) {
    const int64_t row = lane / 2 + lane % 2 * (lanes / 2), at = row * size + first;
    if (row < count) times_pairs(permute(stretch, order), Vec::load(twiddles + at, used)).store(y + at, used);
  });
}

// Up to `lanes` consecutive frames of one signal.
struct FrameGroup {
  FrameGroup(const Frames& f, int64_t signal, int64_t group)
      : count(lesser(lanes, f.frames - group * lanes)),
        samples(signal * f.length + group * lanes * f.stride),
        spectra(signal * (f.size / 2 + 1) * f.frames + group * lanes) {}

  int64_t count;
  int64_t samples, spectra;  // offsets
};

// A real frame of even size n is transformed as the n / 2 complex numbers z[j] = x[2 j] + i x[2 j + 1].
bool is_paired(const Frames& f) { return f.size % 2 == 0; }
Signals frame_signals(const Frames& f) {
  return is_paired(f) ? Signals(f.size / 2, {f.roots, 2}) : Signals(f.size, {f.roots, 1});
}

// With Z* = conj(Z[n / 2 - k]) and w the k-th root, X[k] = ((Z[k] + Z*) - i w (Z[k] - Z*)) / 2.
void analyze(const Frames& f, Signals& signals, int64_t count, const float* x, float* real,
             float* imaginary) {
  const bool paired = is_paired(f);
  const int64_t half = f.size / 2, spread = paired ? 1 : 2;
  Vec* parts = signals.parts();
  for (int64_t j = 0; j < f.size && !paired; ++j) parts[2 * j + 1] = 0;
  for_each_column(x, f.stride, count, f.size,
                  [&](int64_t j, Vec samples) { parts[j * spread] = samples * f.window[j]; });
  signals.transform();
  const Complex* z = signals.data();
  for (int64_t k = 0; k <= half; ++k) {
    Complex bin = z[paired && k == half ? 0 : k];
    if (paired) {
      const Complex mirror = conjugate(z[k ? half - k : 0]);
      bin = (bin + mirror - times_i((bin - mirror) * Roots{f.roots, 1}[k])) * 0.5f;
    }
    bin = f.is_edge(k) ? Complex{bin.re * f.edge_weight, 0} : bin * f.weight;
    bin.re.store(real + k * f.frames, count);
    bin.im.store(imaginary + k * f.frames, count);
  }
}

// With F the conjugate of the whole, symmetric spectrum, a forward transform gives the frame. Pairs of
// samples come, conjugated, from (F[k] + F*) - i w (F[k] - F*), as above.
void synthesize(const Frames& f, Signals& signals, int64_t count, const float* real, const float* imaginary,
                float* x) {
  const bool paired = is_paired(f);
  const int64_t half = f.size / 2;
  const auto bin = [&](int64_t k) {
    const Vec re = Vec::load(real + k * f.frames, count), im = Vec::load(imaginary + k * f.frames, count);
    return f.is_edge(k) ? Complex{re * f.edge_weight, 0} : Complex{re, -im} * (f.weight / 2);
  };
  Complex* z = signals.data();
  if (paired) {
    for (int64_t k = 0; 2 * k <= half; ++k) {
      const Complex own = bin(k), mirror = conjugate(bin(half - k));
      const Complex even = own + mirror, odd = times_i((own - mirror) * Roots{f.roots, 1}[k]);
      z[half - k] = conjugate(even + odd);
      z[k] = even - odd;
    }
  } else {
    for (int64_t k = 0; k < f.size; ++k) z[k] = k <= half ? bin(k) : conjugate(z[f.size - k]);
  }
  signals.transform();
  Vec* parts = signals.parts();
  for (int64_t j = 0; j < f.size; ++j)
    parts[j] = parts[paired ? j : 2 * j] * (paired && j % 2 ? -f.window[j] : f.window[j]);
  for_each_stretch(parts, count, f.size, [&](int64_t frame, int64_t first, int64_t used, Vec stretch) {
    float* to = x + frame * f.stride + first;
    (Vec::load(to, used) + stretch).store(to, used);
  });
}

}  // namespace

void fourier_transform(const Fourier& t, const float* x, float* y) {
  const bool rows = t.inner == 1;
  const int64_t side_by_side = rows ? t.outer : t.inner, groups = ceil_div(side_by_side, lanes);
  parallel_for(rows ? groups : t.outer * groups, 8 * lanes * t.length, [&](int64_t begin, int64_t end) {
    Signals signals(t.length, {t.roots, 1});
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % groups * lanes, count = lesser(lanes, side_by_side - first);
      const int64_t as_rows = 2 * first * t.length, plane = 2 * (task / groups) * t.length * t.inner;
      if (rows) {
        transform_rows(t, signals, count, x + as_rows, y + as_rows);
        continue;
      }
      load_columns(t, signals, count, x + plane + 2 * first);
      signals.transform();
      if (t.twiddles)
        store_columns_as_rows(t, signals, count, t.twiddles + as_rows, y + plane + as_rows);
      else
        store_columns(t, signals, count, y + plane + 2 * first);
    }
  });
}

void complex_scale(int64_t outer, int64_t length, int64_t inner, const float* x, const float* factors,
                   float* y) {
  // A stretch has either a factor for each number, or one for all.
  const int64_t block = inner == 1 ? 1024 : 1, blocks = ceil_div(length, block);
  parallel_for(outer * blocks, 6 * lesser(block, length) * inner, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % blocks * block, start = 2 * (task / blocks * length + first) * inner;
      const float* factor = factors + 2 * first;
      const Vec shared = permute(Vec::load(factor, 2), lane_numbers() & 1);
      for_each_vector(2 * lesser(block, length - first) * inner, [&](int64_t i, int64_t used) {
        const Vec by = inner == 1 ? Vec::load(factor + i, used) : shared;
        times_pairs(Vec::load(x + start + i, used), by).store(y + start + i, used);
      });
    }
  });
}

void frame_spectra(const Frames& f, const float* x, float* real, float* imaginary) {
  const int64_t groups = ceil_div(f.frames, lanes);
  parallel_for(f.batch * groups, 4 * lanes * f.size, [&](int64_t begin, int64_t end) {
    Signals signals = frame_signals(f);
    for (int64_t task = begin; task < end; ++task) {
      const FrameGroup group(f, task / groups, task % groups);
      analyze(f, signals, group.count, x + group.samples, real + group.spectra, imaginary + group.spectra);
    }
  });
}

// Runs of frames that are at least a frame long overlap only their neighbours, so the even runs can go side
// by side, and then the odd ones.
void overlap_add(const Frames& f, const float* real, const float* imaginary, float* x) {
  const int64_t groups = ceil_div(f.frames, lanes);
  const int64_t run = greater(ceil_div(ceil_div(f.size, f.stride), lanes), 64 / lanes);
  for (int parity = 0; parity < 2; ++parity) {
    const int64_t runs = (ceil_div(groups, run) + 1 - parity) / 2;
    parallel_for(f.batch * runs, 4 * run * lanes * f.size, [&](int64_t begin, int64_t end) {
      Signals signals = frame_signals(f);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = (task % runs * 2 + parity) * run;
        for (int64_t i = first; i < lesser(first + run, groups); ++i) {
          const FrameGroup group(f, task / runs, i);
          synthesize(f, signals, group.count, real + group.spectra, imaginary + group.spectra,
                     x + group.samples);
        }
      }
    });
  }
}

}  // namespace nbla::kernels::NBLA_ISA
