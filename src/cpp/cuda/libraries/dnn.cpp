#include "cuda/libraries/dnn.hpp"

#include <climits>

#include "cuda/graphs.hpp"
#include "cuda/libraries/cudnn_calls.hpp"

namespace nbla::cuda {
namespace {

using kernels::ConvPass;

template <class Struct>
using Descriptor = std::unique_ptr<Struct, cudnnStatus_t (*)(Struct*)>;

template <class Struct>
Descriptor<Struct> new_descriptor(cudnnStatus_t (*create)(Struct**), cudnnStatus_t (*destroy)(Struct*)) {
  Struct* made = nullptr;
  check_cudnn(create(&made), "making a descriptor");
  return {made, destroy};
}

using Sizes = std::vector<int>;
using Field = int64_t kernels::WindowAxis::*;

// `leading`, and then a field of each spatial axis. cuDNN takes two or three of those.
Sizes sizes_of(Sizes leading, const kernels::Conv& conv, Field field) {
  const kernels::WindowAxis& depth = conv.axes[0];
  const bool is_flat = depth.in == 1 && depth.out == 1 && depth.taps == 1 && depth.pad == 0;
  for (int axis = is_flat; axis < kernels::window_rank; ++axis) leading.push_back(conv.axes[axis].*field);
  return leading;
}

// The sizes are (batch, channels, ...) in any format. The strides say that the channels are innermost.
Descriptor<cudnnTensorStruct> describe_image(const Sizes& sizes, Precision precision) {
  Sizes strides(sizes.size(), 1);
  int stride = sizes[1];
  for (size_t axis = sizes.size() - 1; axis >= 2; stride *= sizes[axis--]) strides[axis] = stride;
  strides[0] = stride;
  auto image = new_descriptor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
  check_cudnn(cudnn().cudnnSetTensorNdDescriptor(image.get(), cudnn_type(storage_of(precision)), sizes.size(),
                                                 sizes.data(), strides.data()),
              "describing an image");
  return image;
}

Descriptor<cudnnFilterStruct> describe_weights(const kernels::Conv& conv, Precision precision) {
  const Sizes sizes = sizes_of({int(conv.out_channels), int(conv.in_channels / conv.groups)}, conv,
                               &kernels::WindowAxis::taps);
  auto filter = new_descriptor(cudnn().cudnnCreateFilterDescriptor, cudnn().cudnnDestroyFilterDescriptor);
  check_cudnn(cudnn().cudnnSetFilterNdDescriptor(filter.get(), cudnn_type(storage_of(precision)),
                                                 CUDNN_TENSOR_NHWC, sizes.size(), sizes.data()),
              "describing weights");
  return filter;
}

// cuDNN's default allows TF32.
cudnnMathType_t math_type(Precision precision) {
  if (storage_of(precision) != DType::float32) return CUDNN_TENSOR_OP_MATH;
  if (precision == Precision::float16) return CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
  return precision == Precision::tf32 ? CUDNN_DEFAULT_MATH : CUDNN_FMA_MATH;
}

Descriptor<cudnnConvolutionStruct> describe_window(const kernels::Conv& conv, Precision precision) {
  const Sizes pad = sizes_of({}, conv, &kernels::WindowAxis::pad);
  const Sizes stride = sizes_of({}, conv, &kernels::WindowAxis::stride);
  const Sizes dilation = sizes_of({}, conv, &kernels::WindowAxis::dilation);
  auto window =
      new_descriptor(cudnn().cudnnCreateConvolutionDescriptor, cudnn().cudnnDestroyConvolutionDescriptor);
  const char* const doing = "describing a convolution";
  check_cudnn(
      cudnn().cudnnSetConvolutionNdDescriptor(window.get(), pad.size(), pad.data(), stride.data(),
                                              dilation.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
      doing);
  check_cudnn(cudnn().cudnnSetConvolutionGroupCount(window.get(), conv.groups), doing);
  check_cudnn(cudnn().cudnnSetConvolutionMathType(window.get(), math_type(precision)), doing);
  return window;
}

// Whether an algorithm sums each window by itself. Those of Winograd and Fourier mix whole tiles, so that a
// NaN or a large value spoils outputs that do not depend on it.
bool keeps_to_windows(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM || algorithm == CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}
bool keeps_to_windows(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 || algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}
bool keeps_to_windows(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 || algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

// cuDNN counts in 32 bits, and wants y to have every position at which the window fits.
bool can_describe(const kernels::Conv& conv) {
  double x = conv.batch * conv.in_channels, y = conv.batch * conv.out_channels;
  double weights = conv.out_channels * (conv.in_channels / conv.groups);
  for (const kernels::WindowAxis& axis : conv.axes) {
    const int64_t padded = axis.in + 2 * axis.pad, room = padded - axis.dilation * (axis.taps - 1) - 1;
    if (axis.out != room / axis.stride + 1 || std::max({padded, axis.stride, axis.dilation}) > INT_MAX)
      return false;
    x *= axis.in;
    y *= axis.out;
    weights *= axis.taps;
  }
  return std::max({x, y, weights}) <= INT_MAX;
}

}  // namespace

class Dnn::Convolution final : public DnnConvolution {
 public:
  Convolution(Dnn& dnn, const kernels::Conv& conv, ConvPass pass, Precision precision)
      : dnn_(dnn),
        pass_(pass),
        x_(describe_image(sizes_of({int(conv.batch), int(conv.in_channels)}, conv, &kernels::WindowAxis::in),
                          precision)),
        y_(describe_image(
            sizes_of({int(conv.batch), int(conv.out_channels)}, conv, &kernels::WindowAxis::out), precision)),
        weights_(describe_weights(conv, precision)),
        window_(describe_window(conv, precision)) {}

  // False if there is none.
  bool rank_algorithms() {
    const Cudnn& api = cudnn();
    switch (pass_) {
      case ConvPass::forward:
        return choose<cudnnConvolutionFwdAlgoPerf_t>(api.cudnnGetConvolutionForwardAlgorithm_v7,
                                                     api.cudnnGetConvolutionForwardWorkspaceSize, x_,
                                                     weights_, y_);
      case ConvPass::data_gradient:
        return choose<cudnnConvolutionBwdDataAlgoPerf_t>(api.cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                         api.cudnnGetConvolutionBackwardDataWorkspaceSize,
                                                         weights_, y_, x_);
      default:
        return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(api.cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                           api.cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                           x_, y_, weights_);
    }
  }

  int64_t workspace_bytes() const override { return with_room_to_align(algorithms_[0].workspace_bytes); }

  bool run(void* x, void* weights, void* y, const FunctionRef<void()>* start_result,
           void* workspace) const override {
    const Gpu::Selection selection(dnn_.gpu_);
    for (size_t rank = refused_; rank < algorithms_.size(); refused_ = ++rank) {
      const Algorithm& algorithm = algorithms_[rank];
      const int64_t needed = with_room_to_align(algorithm.workspace_bytes);
      const Storage larger = needed > workspace_bytes() ? Storage(needed, &dnn_.gpu_) : Storage();
      void* const aligned = needed ? aligned_workspace(larger ? larger.memory() : workspace) : nullptr;
      if (start_result) (*start_result)();
      if (cudnn_accepts(convolve(algorithm, x, weights, y, start_result != nullptr, aligned))) return true;
      Graphs::refuse_to_record();  // which may be all that it minds
    }
    return false;
  }

 private:
  struct Algorithm {
    int number, flaws;
    size_t workspace_bytes;
  };

  cudnnStatus_t convolve(const Algorithm& algorithm, void* x, void* weights, void* y, bool add,
                         void* workspace) const {
    const float one = 1, kept = add;
    const auto call = [&](auto function, auto number, const auto& of_a, void* a, const auto& of_b, void* b,
                          const auto& of_result, void* result) {
      return function(dnn_.handle_, &one, of_a.get(), a, of_b.get(), b, window_.get(), number, workspace,
                      algorithm.workspace_bytes, &kept, of_result.get(), result);
    };
    const std::lock_guard lock(dnn_.mutex_);
    dnn_.use_stream(dnn_.gpu_.stream());
    switch (pass_) {
      case ConvPass::forward:
        return call(cudnn().cudnnConvolutionForward, cudnnConvolutionFwdAlgo_t(algorithm.number), x_, x,
                    weights_, weights, y_, y);
      case ConvPass::data_gradient:
        return call(cudnn().cudnnConvolutionBackwardData, cudnnConvolutionBwdDataAlgo_t(algorithm.number),
                    weights_, weights, y_, y, x_, x);
      default:
        return call(cudnn().cudnnConvolutionBackwardFilter, cudnnConvolutionBwdFilterAlgo_t(algorithm.number),
                    x_, x, y_, y, weights_, weights);
    }
  }

  // The fastest that are deterministic and need a modest workspace come first. The math type that comes with
  // an estimate is not taken, since that may allow TF32.
  template <class Estimate>
  bool choose(auto rank, auto measure, const auto& a, const auto& b, const auto& result) {
    constexpr size_t modest_workspace = 256 << 20;
    Estimate estimates[32] = {};
    int count = 0;
    if (!cudnn_accepts(rank(dnn_.handle_, a.get(), b.get(), window_.get(), result.get(), std::size(estimates),
                            &count, estimates))) {
      // Without the heuristics: algorithms 1 and 0 of each pass are the general ones.
      count = 2;
      for (int i = 0; i < count; ++i) (estimates[i] = {}).algo = static_cast<decltype(Estimate::algo)>(1 - i);
    }
    for (const Estimate& estimate : std::span(estimates, count)) {
      size_t bytes = 0;
      if (estimate.status != CUDNN_STATUS_SUCCESS || !keeps_to_windows(estimate.algo) ||
          !cudnn_accepts(
              measure(dnn_.handle_, a.get(), b.get(), window_.get(), result.get(), estimate.algo, &bytes)))
        continue;
      const int flaws = 2 * (bytes > modest_workspace) + (estimate.determinism != CUDNN_DETERMINISTIC);
      algorithms_.push_back({estimate.algo, flaws, bytes});
    }
    std::ranges::stable_sort(algorithms_, {}, &Algorithm::flaws);
    return !algorithms_.empty();
  }

  Dnn& dnn_;
  ConvPass pass_;
  Descriptor<cudnnTensorStruct> x_, y_;
  Descriptor<cudnnFilterStruct> weights_;
  Descriptor<cudnnConvolutionStruct> window_;
  std::vector<Algorithm> algorithms_;
  mutable std::atomic<size_t> refused_ = 0;  // how many of them have failed when they ran
};

Dnn::Dnn(Gpu& gpu) : gpu_(gpu) {
  const Gpu::Selection selection(gpu);
  check_cudnn(cudnn().cudnnCreate(&handle_), "starting");
  use_stream(gpu.stream());
}

void Dnn::use_stream(cudaStream_t stream) {
  if (stream != stream_) check_cudnn(cudnn().cudnnSetStream(handle_, stream), "choosing its stream");
  stream_ = stream;
}

void Dnn::with_handle(FunctionRef<void(cudnnContext*)> use) {
  const Gpu::Selection selection(gpu_);
  const std::lock_guard lock(mutex_);
  use_stream(gpu_.stream());
  use(handle_);
}

void Dnn::disable(ConvPass pass, Precision precision) {
  const std::lock_guard lock(mutex_);
  disabled_.emplace(pass, precision);
}

std::shared_ptr<const DnnConvolution> Dnn::prepare(const kernels::Conv& conv, ConvPass pass,
                                                   Precision precision) {
  if (!can_describe(conv)) return nullptr;
  std::vector<int64_t> key{int(pass),   int(precision),   conv.batch,
                           conv.groups, conv.in_channels, conv.out_channels};
  for (const kernels::WindowAxis& axis : conv.axes)
    key.insert(key.end(), {axis.in, axis.taps, axis.stride, axis.dilation, axis.pad});

  const Gpu::Selection selection(gpu_);
  const std::lock_guard lock(mutex_);
  if (disabled_.contains({pass, precision})) return nullptr;
  use_stream(gpu_.stream());
  if (const auto found = prepared_.find(key); found != prepared_.end()) return found->second;
  constexpr size_t most_kept = 4096;
  if (prepared_.size() >= most_kept) prepared_.clear();
  auto convolution = std::make_shared<Convolution>(*this, conv, pass, precision);
  if (!convolution->rank_algorithms()) convolution = nullptr;
  return prepared_[key] = convolution;
}

std::string describe_cudnn() {
  const size_t version = cudnn().cudnnGetVersion();
  return core::format("{}.{}.{} for CUDA {}, from {}", version / 10000, version / 100 % 100, version % 100,
                      cudnn().cudnnGetCudartVersion() / 1000, cudnn().library.path());
}

}  // namespace nbla::cuda
