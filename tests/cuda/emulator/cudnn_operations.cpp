// The operations of cuDNN's graph API: a convolution and what may follow it.
#include <cfloat>
#include <numeric>
#include <span>

#include "cudnn_backend.hpp"
#include "cudnn_reference.hpp"
#include "device.hpp"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace nbla::emulator {
namespace {

cudnnPointwiseMode_t mode_of(const BackendNode& operation) {
  return operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR)
      .get<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
}

bool broadcasts_to(const GraphTensor& part, const GraphTensor& whole) {
  return std::ranges::equal(part.sizes, whole.sizes,
                            [](int64_t own, int64_t full) { return own == 1 || own == full; });
}

bool is_consistent_pointwise(const BackendNode& operation) {
  const GraphTensor x(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)),
      y(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  const bool has_b = operation.has(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
  return x.sizes == y.sizes && has_b == (mode_of(operation) == CUDNN_POINTWISE_ADD) &&
         (!has_b || broadcasts_to(GraphTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)), y));
}

void run_pointwise(const BackendNode& operation, GraphMemory& memory) {
  const BackendNode& formula = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  const GraphTensor y(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  std::vector<float> values = memory.read(GraphTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)));
  if (mode_of(operation) == CUDNN_POINTWISE_ADD) {
    const GraphTensor b(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
    if (!y.is_virtual && memory.elements(y).data == memory.elements(b).data)
      crash("cuDNN's result overlaps its addend");
    if (!has_fault("addend")) add_multiple(values.data(), 1, memory.read(b, y.sizes).data(), y.count());
  } else if (mode_of(operation) == CUDNN_POINTWISE_RELU_FWD) {
    const bool drops_nan =
        relu_drops_nan(y.count()) ||
        formula.get<cudnnNanPropagation_t>(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) != CUDNN_PROPAGATE_NAN;
    const float high = formula.get(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, FLT_MAX);
    for (float& value : values) value = value > high ? high : relu(value, drops_nan);
  } else {
    for (float& value : values) value = gelu_by_tanh(value);
  }
  memory.write(y, std::move(values));
}

struct GraphConvolution {
  explicit GraphConvolution(const BackendNode& operation)
      : window(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC)),
        x(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X)),
        w(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W)),
        y(operation.child(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)),
        alpha(operation.get<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA)),
        beta(operation.get<float>(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA)) {}

  // The groups follow from the channels.
  Convolution problem() const {
    return {
        x,
        {w.sizes, CUDNN_TENSOR_NHWC, w.floats},
        {window.list(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), window.list(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
         window.list(CUDNN_ATTR_CONVOLUTION_DILATIONS),
         window.get<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE), CUDNN_DEFAULT_MATH,
         std::max<int64_t>(x.sizes[1] / w.sizes[1], 1)},
        y};
  }

  bool is_consistent() const {
    const auto pad = window.list(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    const int rank = window.get(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) + 2;
    if (x.rank() != rank || w.rank() != rank) return false;
    const Convolution own = problem();
    return own.conv.pad == pad && own.conv.stride.size() == pad.size() &&
           own.conv.dilation.size() == pad.size() && own.is_consistent();
  }

  bool is_supported() const {
    return y.is_virtual && beta == 0 && x.floats == w.floats && x.rank() >= 4 && x.rank() <= 5 &&
           window.get<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
           x.is_packed(CUDNN_TENSOR_NHWC) && w.is_packed(CUDNN_TENSOR_NHWC) && y.is_packed(CUDNN_TENSOR_NHWC);
  }

  void run(GraphMemory& memory, Rounding rounding) const {
    std::vector<float> stored(y.count()), values(y.count());
    const Arrays arrays{memory.elements(x), memory.elements(w), {stored.data(), FloatFormat::float32}};
    convolve(Pass::forward, problem(), arrays,
             {alpha, 0, arrays.x.is_narrow() ? Rounding::none : rounding, 0});
    for (int64_t i = 0; i < y.count(); ++i) values[i] = stored[y.offset(i, y.sizes)];
    memory.write(y, std::move(values));
  }

  const BackendNode& window;
  GraphTensor x, w, y;
  float alpha, beta;
};

}  // namespace

GraphTensor::GraphTensor(const BackendNode& node)
    : cudnnTensorStruct{node.list(CUDNN_ATTR_TENSOR_DIMENSIONS), node.list(CUDNN_ATTR_TENSOR_STRIDES),
                        *floats_of(node.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE))},
      id(node.get(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
      alignment(node.get(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
      is_virtual(node.get<bool>(CUDNN_ATTR_TENSOR_IS_VIRTUAL)),
      is_by_value(node.get<bool>(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {}

int64_t GraphTensor::count() const {
  return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

int64_t GraphTensor::offset(int64_t number, const std::vector<int64_t>& whole) const {
  int64_t at = 0;
  for (int axis = rank() - 1; axis >= 0; number /= whole[axis--]) {
    if (sizes[axis] > 1) at += number % whole[axis] * strides[axis];
  }
  return at;
}

std::vector<float> GraphMemory::read(const GraphTensor& tensor, const std::vector<int64_t>& whole) const {
  if (tensor.is_virtual || tensor.is_by_value) return kept_.at(tensor.id);
  std::vector<float> values(std::reduce(whole.begin(), whole.end(), int64_t{1}, std::multiplies()));
  const Elements stored = elements(tensor);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = stored.get(tensor.offset(i, whole));
  return values;
}

void GraphMemory::write(const GraphTensor& tensor, std::vector<float> values) {
  if (tensor.is_virtual) return keep(tensor.id, std::move(values));
  const Elements stored = elements(tensor);
  for (int64_t i = 0; i < std::ssize(values); ++i) stored.set(tensor.offset(i, tensor.sizes), values[i]);
}

bool is_consistent(const BackendNode& operation) {
  switch (operation.type) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: return is_consistent_pointwise(operation);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return GraphConvolution(operation).is_consistent();
#if CUDNN_VERSION >= 92100
    case CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:
    case CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR: return is_consistent_attention(operation);
#endif
    default: return true;
  }
}

// Attention by itself, or a convolution with a line of pointwise operations behind it.
bool is_supported(const BackendNode& graph) {
  const std::vector<BackendNode>& operations = graph.children(CUDNN_ATTR_OPERATIONGRAPH_OPS);
#if CUDNN_VERSION >= 92100
  if (operations.size() == 1) return is_supported_attention(operations[0]);
#endif
  if (operations[0].type != CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) return false;
  const GraphConvolution convolution(operations[0]);
  GraphTensor last = convolution.y;
  for (const BackendNode& operation : std::span(operations).subspan(1)) {
    if (operation.type != CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR || !last.is_virtual ||
        GraphTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).id != last.id)
      return false;
    const cudnnPointwiseMode_t mode = mode_of(operation);
    if (mode != CUDNN_POINTWISE_ADD && mode != CUDNN_POINTWISE_RELU_FWD &&
        mode != CUDNN_POINTWISE_GELU_APPROX_TANH_FWD)
      return false;
    last = GraphTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  }
  return convolution.is_supported() && !last.is_virtual && last.is_packed(CUDNN_TENSOR_NHWC);
}

void run_graph(const BackendNode& graph, GraphMemory& memory, Rounding rounding) {
  for (const BackendNode& operation : graph.children(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    if (operation.type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR) {
      run_pointwise(operation, memory);
    } else if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
      GraphConvolution(operation).run(memory, rounding);
    } else {
#if CUDNN_VERSION >= 92100
      run_attention(operation, memory);
#endif
    }
  }
}

}  // namespace nbla::emulator
