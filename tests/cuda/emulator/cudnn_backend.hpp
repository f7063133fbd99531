// What lies behind the descriptors of cuDNN's graph API.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <string>

#include "cudnn_descriptors.hpp"

namespace nbla::emulator {

struct BackendNode {
  struct Attribute {
    std::string bytes;
    std::vector<BackendNode> descriptors;  // copies, which the caller cannot change or destroy
  };

  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes = {};
  bool is_finalized = false;
  int engine = -1;  // of a configuration or an engine

  bool has(cudnnBackendAttributeName_t name) const { return attributes.contains(name); }
  const std::vector<BackendNode>& children(cudnnBackendAttributeName_t name) const {
    return attributes.at(name).descriptors;
  }
  const BackendNode& child(cudnnBackendAttributeName_t name) const { return children(name).front(); }

  template <class T = int64_t>
  std::vector<T> list(cudnnBackendAttributeName_t name) const {
    const std::string& bytes = attributes.at(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  template <class T = int64_t>
  T get(cudnnBackendAttributeName_t name, T otherwise = {}) const {
    if (has(name)) std::memcpy(&otherwise, attributes.at(name).bytes.data(), sizeof otherwise);
    return otherwise;
  }
};

struct GraphTensor : cudnnTensorStruct {
  explicit GraphTensor(const BackendNode& node);

  int64_t count() const;
  // Of the element with this number, in logical order, of an array to whose sizes this one broadcasts.
  int64_t offset(int64_t number, const std::vector<int64_t>& whole) const;

  int64_t id, alignment;
  bool is_virtual, is_by_value;
};

// The arrays of one execution. Virtual tensors are kept here, in float32.
class GraphMemory {
 public:
  void bind(int64_t id, void* data) { bound_[id] = data; }
  void keep(int64_t id, std::vector<float> values) { kept_[id] = std::move(values); }

  Elements elements(const GraphTensor& tensor) const { return {bound_.at(tensor.id), tensor.floats}; }
  // In logical order.
  std::vector<float> read(const GraphTensor& tensor, const std::vector<int64_t>& whole) const;
  std::vector<float> read(const GraphTensor& tensor) const { return read(tensor, tensor.sizes); }
  void write(const GraphTensor& tensor, std::vector<float> values);

 private:
  std::map<int64_t, void*> bound_;
  std::map<int64_t, std::vector<float>> kept_;
};

// Whether the sizes of an operation's tensors agree.
bool is_consistent(const BackendNode& operation);
// Whether any engine runs this graph.
bool is_supported(const BackendNode& graph);
void run_graph(const BackendNode& graph, GraphMemory& memory, Rounding rounding);

// The same for the operations of attention, which older headers do not name.
#if CUDNN_VERSION >= 92100
bool is_consistent_attention(const BackendNode& operation);
bool is_supported_attention(const BackendNode& operation);
void run_attention(const BackendNode& operation, GraphMemory& memory);
#endif

}  // namespace nbla::emulator
