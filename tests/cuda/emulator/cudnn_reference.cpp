#include "cudnn_reference.hpp"

namespace nbla::emulator {
namespace {

// One of the spatial axes. Two of them count as three, with a first of size 1.
struct Axis {
  int64_t in = 1, out = 1, taps = 1, pad = 0, stride = 1, dilation = 1;
};

// Calls visit(offset) for the elements of a tensor, with the dimensions nested as in `order`.
template <class Visit>
void walk(const cudnnTensorStruct& tensor, const std::vector<int>& order, int64_t first, const Visit& visit,
          size_t level = 0) {
  const int64_t size = tensor.sizes[order[level]], stride = tensor.strides[order[level]];
  for (int64_t i = 0; i < size; ++i) {
    if (level + 1 == order.size()) {
      visit(first + i * stride);
    } else {
      walk(tensor, order, first + i * stride, visit, level + 1);
    }
  }
}

// A tensor's elements, side by side in the order that the loops want. A result starts as zeros.
class Gathered {
 public:
  Gathered(cudnnTensorStruct tensor, std::vector<int> order, Elements data, bool is_result, Rounding rounding)
      : tensor_(std::move(tensor)), order_(std::move(order)), data_(data) {
    walk(tensor_, order_, 0,
         [&](int64_t i) { values_.push_back(is_result ? 0 : rounded(data.get(i), rounding)); });
  }

  float* at(int64_t index) { return &values_[index]; }

  void write_back(float alpha, float beta) const {
    const float* next = values_.data();
    walk(tensor_, order_, 0, [&](int64_t i) { data_.blend(i, alpha, *next++, beta); });
  }

 private:
  cudnnTensorStruct tensor_;
  std::vector<int> order_;
  Elements data_;
  std::vector<float> values_;
};

// Calls visit(pixel of x, tap, pixel of y) for each tap that falls inside x. Pixels count through the batch.
template <class Visit>
void for_each_tap(const Convolution& problem, int64_t first_pixel, const Visit& visit) {
  const auto& [x, w, conv, y] = problem;
  Axis axes[3];
  for (int i = 0; i < x.rank() - 2; ++i) {
    axes[5 - x.rank() + i] = {x.sizes[2 + i], y.sizes[2 + i], w.sizes[2 + i],
                              conv.pad[i],    conv.stride[i], conv.dilation[i]};
  }
  const auto& [depth, height, width] = axes;
  const int64_t taps = depth.taps * height.taps * width.taps;
  const int64_t pixels = y.sizes[0] * depth.out * height.out * width.out;
  for (int64_t count = 0; count < pixels; ++count) {
    const int64_t out = (first_pixel + count) % pixels;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t out_left = out, tap_left = tap, in = 0, in_stride = 1;
      bool inside = true;
      for (const Axis* axis : {&width, &height, &depth}) {
        const int64_t position =
            out_left % axis->out * axis->stride - axis->pad + tap_left % axis->taps * axis->dilation;
        inside = inside && position >= 0 && position < axis->in;
        in += position * in_stride;
        in_stride *= axis->in;
        out_left /= axis->out;
        tap_left /= axis->taps;
      }
      if (inside)
        visit(out_left * in_stride + in, conv.mode == CUDNN_CONVOLUTION ? taps - 1 - tap : tap, out);
    }
  }
}

}  // namespace

bool Convolution::is_consistent() const {
  const size_t rank = x.sizes.size();
  if (y.sizes.size() != rank || w.sizes.size() != rank || conv.pad.size() != rank - 2) return false;
  if (x.sizes[0] != y.sizes[0] || x.sizes[1] != w.sizes[1] * conv.groups || y.sizes[1] != w.sizes[0] ||
      w.sizes[0] % conv.groups != 0)
    return false;
  // y must be just as cudnnGetConvolutionNdForwardOutputDim gives it.
  for (size_t i = 0; i < rank - 2; ++i) {
    const int64_t reach = (w.sizes[2 + i] - 1) * conv.dilation[i] + 1;
    const int64_t room = x.sizes[2 + i] + 2 * conv.pad[i] - reach;
    if (room < 0 || y.sizes[2 + i] != 1 + room / conv.stride[i]) return false;
  }
  return true;
}

void convolve(Pass pass, const Convolution& problem, const Arrays& arrays, const Arithmetic& arithmetic) {
  // Images are (pixel, channel). Filters are (tap, c, k) for the forward pass, and (tap, k, c) for the
  // others.
  const bool forward = pass == Pass::forward;
  std::vector<int> image_order{0}, filter_order;
  for (int axis = 2; axis < problem.x.rank(); ++axis) {
    image_order.push_back(axis);
    filter_order.push_back(axis);
  }
  image_order.push_back(1);
  filter_order.push_back(forward ? 1 : 0);
  filter_order.push_back(forward ? 0 : 1);
  Gathered x(problem.x, image_order, arrays.x, pass == Pass::backward_data, arithmetic.rounding);
  Gathered w(problem.w.as_tensor(), filter_order, arrays.w, pass == Pass::backward_filter,
             arithmetic.rounding);
  Gathered y(problem.y, image_order, arrays.y, forward, arithmetic.rounding);

  const int64_t C = problem.x.sizes[1], K = problem.y.sizes[1], groups = problem.conv.groups;
  const int64_t group_c = C / groups, group_k = K / groups;
  for_each_tap(problem, arithmetic.first_pixel, [&](int64_t in, int64_t tap, int64_t out) {
    for (int64_t group = 0; group < groups; ++group) {
      float *const xs = x.at(in * C + group * group_c), *const ys = y.at(out * K + group * group_k);
      float* const ws = w.at(tap * K * group_c + group * group_k * (forward ? 1 : group_c));
      if (forward) {
        for (int64_t c = 0; c < group_c; ++c) add_multiple(ys, xs[c], ws + c * K, group_k);
      } else if (pass == Pass::backward_data) {
        for (int64_t k = 0; k < group_k; ++k) add_multiple(xs, ys[k], ws + k * group_c, group_c);
      } else {
        for (int64_t k = 0; k < group_k; ++k) add_multiple(ws + k * group_c, ys[k], xs, group_c);
      }
    }
  });
  (forward ? y : pass == Pass::backward_data ? x : w).write_back(arithmetic.alpha, arithmetic.beta);
}

}  // namespace nbla::emulator
