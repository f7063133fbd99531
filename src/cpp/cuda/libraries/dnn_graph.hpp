// cuDNN's graph API: a few operations are described, and one of its engines runs them as one kernel.
#pragma once

#include "cuda/gpu.hpp"
#include "cuda/libraries/cudnn_calls.hpp"

namespace nbla::cuda {

// A descriptor of a DnnGraph, by its place there. That is also a tensor's unique id.
enum class DnnNode : int64_t {};

struct DnnAttribute {
  template <class T>
  DnnAttribute(cudnnBackendAttributeName_t attribute, const T& value)
      : DnnAttribute(attribute, type_of(value), &value, 1) {}
  DnnAttribute(cudnnBackendAttributeName_t attribute, const IntList& values)
      : DnnAttribute(attribute, CUDNN_TYPE_INT64, values.data(), values.size()) {}
  DnnAttribute(cudnnBackendAttributeName_t attribute, const std::vector<DnnNode>& nodes)
      : DnnAttribute(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, nodes.data(), nodes.size()) {}
  template <class T>
  DnnAttribute(cudnnBackendAttributeName_t attribute, cudnnBackendAttributeType_t of_elements,
               const T* values, int64_t length)
      : name(attribute),
        type(of_elements),
        count(length),
        bytes(reinterpret_cast<const char*>(values), length * sizeof(T)) {}

  auto operator<=>(const DnnAttribute&) const = default;

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  std::string bytes;

 private:
  static cudnnBackendAttributeType_t type_of(bool) { return CUDNN_TYPE_BOOLEAN; }
  static cudnnBackendAttributeType_t type_of(int64_t) { return CUDNN_TYPE_INT64; }
  static cudnnBackendAttributeType_t type_of(float) { return CUDNN_TYPE_FLOAT; }
  static cudnnBackendAttributeType_t type_of(DnnNode) { return CUDNN_TYPE_BACKEND_DESCRIPTOR; }
  static cudnnBackendAttributeType_t type_of(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
  static cudnnBackendAttributeType_t type_of(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
  static cudnnBackendAttributeType_t type_of(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
  static cudnnBackendAttributeType_t type_of(cudnnPointwiseMode_t) { return CUDNN_TYPE_POINTWISE_MODE; }
  static cudnnBackendAttributeType_t type_of(cudnnConvolutionMode_t) { return CUDNN_TYPE_CONVOLUTION_MODE; }
  static cudnnBackendAttributeType_t type_of(cudnnNanPropagation_t) { return CUDNN_TYPE_NAN_PROPOGATION; }
};

// A description, which makes no call to cuDNN. Its last node is the graph of the operations that are to run.
class DnnGraph {
 public:
  // The arrays of a Call.
  DnnNode input(int index, const Layout& layout, DType dtype);
  DnnNode output(int index, const Layout& layout, DType dtype);
  // A result that is never stored, and a number that the host passes. Both are float32.
  DnnNode intermediate(const Layout& layout);
  DnnNode number(float value);

  DnnNode add(cudnnBackendDescriptorType_t type, std::vector<DnnAttribute> attributes);
  // The operation y = mode(x) or y = mode(x, b), in float32.
  DnnNode pointwise(cudnnPointwiseMode_t mode, DnnNode x, std::optional<DnnNode> b, DnnNode y);
  DnnNode join(const std::vector<DnnNode>& operations);

  // No engine with this note will be chosen.
  void rule_out(cudnnBackendNumericalNote_t note) { ruled_out_.push_back(note); }

  bool operator<(const DnnGraph& other) const {
    return std::tie(nodes_, ruled_out_, inputs_, outputs_, numbers_) <
           std::tie(other.nodes_, other.ruled_out_, other.inputs_, other.outputs_, other.numbers_);
  }

 private:
  friend class DnnPlan;
  enum class Place { device, host, nowhere };

  DnnNode tensor(const Layout& layout, DType dtype, Place place);

  std::vector<std::pair<cudnnBackendDescriptorType_t, std::vector<DnnAttribute>>> nodes_;
  // The first three mix whole tiles, or add up in 16 bits.
  std::vector<cudnnBackendNumericalNote_t> ruled_out_{CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                                                      CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION};
  std::map<DnnNode, int> inputs_, outputs_;
  std::map<DnnNode, uint32_t> numbers_;  // their bits
};

// A graph with its engine. It lives as long as the process, since a CUDA graph may hold its code.
class DnnPlan {
 public:
  // Null if cuDNN has no engine. The choice is made by its heuristics, never by timing, so runs agree.
  static const DnnPlan* of(Gpu& gpu, const DnnGraph& graph);

  int64_t workspace_bytes() const;
  // The call's arrays must be aligned as for a DnnConvolution. False if cuDNN refuses, then or ever before.
  bool run(const Call& call) const;

 private:
  using Descriptor = std::shared_ptr<void>;

  DnnPlan(Gpu& gpu, DnnGraph graph) : gpu_(gpu), graph_(std::move(graph)) {}

  bool describe_graph(cudnnHandle_t handle);
  bool choose_engine(cudnnHandle_t handle);
  bool is_ruled_out(const Descriptor& configuration) const;

  Gpu& gpu_;
  DnnGraph graph_;
  std::vector<Descriptor> descriptors_;  // of the graph's nodes, and then all that the plan was made from
  Descriptor plan_;
  int64_t workspace_bytes_ = 0;
  mutable std::atomic<bool> has_failed_ = false;
};

}  // namespace nbla::cuda
