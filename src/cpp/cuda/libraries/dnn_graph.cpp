#include "cuda/libraries/dnn_graph.hpp"

#include <cmath>
#include <cstring>

#include "core/integers.hpp"
#include "cuda/graphs.hpp"
#include "cuda/libraries/dnn.hpp"

namespace nbla::cuda {
namespace {

using BackendDescriptor = std::shared_ptr<void>;

// These give null, or nothing, if cuDNN refuses.

BackendDescriptor blank(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t made = nullptr;
  if (!cudnn_accepts(cudnn().cudnnBackendCreateDescriptor(type, &made))) return nullptr;
  return {made, cudnn().cudnnBackendDestroyDescriptor};
}

BackendDescriptor finalized(cudnnBackendDescriptorType_t type, const std::vector<DnnAttribute>& attributes) {
  const BackendDescriptor made = blank(type);
  const auto set = [&](const DnnAttribute& attribute) {
    return cudnn_accepts(cudnn().cudnnBackendSetAttribute(made.get(), attribute.name, attribute.type,
                                                          attribute.count, attribute.bytes.data()));
  };
  const bool is_made =
      made && std::ranges::all_of(attributes, set) && cudnn_accepts(cudnn().cudnnBackendFinalize(made.get()));
  return is_made ? made : nullptr;
}

// Gives the number of elements that were written.
template <class T>
std::optional<int64_t> read_attribute(const BackendDescriptor& descriptor, cudnnBackendAttributeName_t name,
                                      cudnnBackendAttributeType_t type, std::span<T> elements) {
  int64_t count = 0;
  if (!cudnn_accepts(cudnn().cudnnBackendGetAttribute(descriptor.get(), name, type, elements.size(), &count,
                                                      elements.data())))
    return std::nullopt;
  return std::min<int64_t>(count, elements.size());
}

// cuDNN fills in descriptors that the caller has made.
std::vector<BackendDescriptor> read_descriptors(const BackendDescriptor& descriptor,
                                                cudnnBackendAttributeName_t name,
                                                cudnnBackendDescriptorType_t type, int most) {
  std::vector<BackendDescriptor> found;
  std::vector<void*> pointers;
  for (int i = 0; i < most; ++i) {
    if (!found.emplace_back(blank(type))) return {};
    pointers.push_back(found.back().get());
  }
  found.resize(read_attribute<void*>(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, pointers).value_or(0));
  return found;
}

DnnAttribute pointing_to(cudnnBackendAttributeName_t name, const BackendDescriptor& descriptor) {
  void* const pointer = descriptor.get();
  return {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &pointer, 1};
}

}  // namespace

DnnNode DnnGraph::add(cudnnBackendDescriptorType_t type, std::vector<DnnAttribute> attributes) {
  nodes_.emplace_back(type, std::move(attributes));
  return DnnNode(nodes_.size() - 1);
}

DnnNode DnnGraph::tensor(const Layout& layout, DType dtype, Place place) {
  const int64_t alignment = place == Place::host ? sizeof(float) : DnnConvolution::alignment;
  return add(CUDNN_BACKEND_TENSOR_DESCRIPTOR, {{CUDNN_ATTR_TENSOR_UNIQUE_ID, int64_t(nodes_.size())},
                                               {CUDNN_ATTR_TENSOR_DATA_TYPE, cudnn_type(dtype)},
                                               {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment},
                                               {CUDNN_ATTR_TENSOR_DIMENSIONS, IntList(layout.shape)},
                                               {CUDNN_ATTR_TENSOR_STRIDES, layout.strides},
                                               {CUDNN_ATTR_TENSOR_IS_VIRTUAL, place == Place::nowhere},
                                               {CUDNN_ATTR_TENSOR_IS_BY_VALUE, place == Place::host}});
}

DnnNode DnnGraph::input(int index, const Layout& layout, DType dtype) {
  return inputs_.emplace(tensor(layout, dtype, Place::device), index).first->first;
}

DnnNode DnnGraph::output(int index, const Layout& layout, DType dtype) {
  return outputs_.emplace(tensor(layout, dtype, Place::device), index).first->first;
}

DnnNode DnnGraph::intermediate(const Layout& layout) {
  return tensor(layout, DType::float32, Place::nowhere);
}

DnnNode DnnGraph::number(float value) {
  const DnnNode node = tensor(Layout::dense({1, 1, 1, 1}), DType::float32, Place::host);
  numbers_[node] = std::bit_cast<uint32_t>(value);
  return node;
}

DnnNode DnnGraph::pointwise(cudnnPointwiseMode_t mode, DnnNode x, std::optional<DnnNode> b, DnnNode y) {
  std::vector<DnnAttribute> formula{{CUDNN_ATTR_POINTWISE_MODE, mode},
                                    {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT}};
  // By default, a ReLU may drop a NaN, and clips at the largest finite number.
  if (mode == CUDNN_POINTWISE_RELU_FWD) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    formula.emplace_back(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);
#pragma GCC diagnostic pop
    formula.emplace_back(CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, INFINITY);
  }
  std::vector<DnnAttribute> operation{
      {CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, add(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, formula)},
      {CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x},
      {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y}};
  if (b) operation.emplace_back(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *b);
  return add(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, operation);
}

DnnNode DnnGraph::join(const std::vector<DnnNode>& operations) {
  return add(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, {{CUDNN_ATTR_OPERATIONGRAPH_OPS, operations}});
}

const DnnPlan* DnnPlan::of(Gpu& gpu, const DnnGraph& graph) {
  static std::mutex mutex;
  static auto& plans = *new std::map<std::pair<int, DnnGraph>, std::unique_ptr<DnnPlan>>;
  const std::lock_guard lock(mutex);
  auto known = plans.find({gpu.number(), graph});
  if (known == plans.end()) {
    std::unique_ptr<DnnPlan> plan(new DnnPlan(gpu, graph));
    gpu.dnn().with_handle([&](cudnnHandle_t handle) {
      if (!plan->describe_graph(handle) || !plan->choose_engine(handle)) plan = nullptr;
    });
    known = plans.emplace(std::pair(gpu.number(), graph), std::move(plan)).first;
  }
  return known->second && !known->second->has_failed_ ? known->second.get() : nullptr;
}

bool DnnPlan::describe_graph(cudnnHandle_t handle) {
  for (auto [type, attributes] : graph_.nodes_) {
    for (DnnAttribute& attribute : attributes) {
      if (attribute.type != CUDNN_TYPE_BACKEND_DESCRIPTOR) continue;
      std::vector<int64_t> nodes(attribute.count);
      std::memcpy(nodes.data(), attribute.bytes.data(), attribute.bytes.size());
      std::vector<void*> pointers;
      for (const int64_t node : nodes) pointers.push_back(descriptors_[node].get());
      attribute = {attribute.name, attribute.type, pointers.data(), attribute.count};
    }
    if (type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      attributes.emplace_back(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle);
    if (!descriptors_.emplace_back(finalized(type, attributes))) return false;
  }
  return true;
}

// Making a plan may compile a kernel, so only the first few that suit are tried.
bool DnnPlan::choose_engine(cudnnHandle_t handle) {
  constexpr int most_configurations = 32, most_tries = 4;
  const Descriptor heuristics =
      finalized(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                {pointing_to(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, descriptors_.back()),
                 {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_HEUR_MODE_A}});
  if (!heuristics) return false;
  int tries = 0;
  for (const Descriptor& configuration :
       read_descriptors(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                        most_configurations)) {
    if (is_ruled_out(configuration)) continue;
    if (tries++ == most_tries) break;
    plan_ = finalized(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                      {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle},
                       pointing_to(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)});
    if (!plan_ || !read_attribute<int64_t>(plan_, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                                           {&workspace_bytes_, 1}))
      continue;
    descriptors_.insert(descriptors_.end(), {heuristics, configuration});
    return true;
  }
  return false;
}

bool DnnPlan::is_ruled_out(const Descriptor& configuration) const {
  constexpr int most_notes = 32;
  const auto engines =
      read_descriptors(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (engines.empty()) return true;
  cudnnBackendNumericalNote_t notes[most_notes];
  const auto count = read_attribute<cudnnBackendNumericalNote_t>(engines[0], CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                 CUDNN_TYPE_NUMERICAL_NOTE, notes);
  return !count || std::find_first_of(notes, notes + *count, graph_.ruled_out_.begin(),
                                      graph_.ruled_out_.end()) != notes + *count;
}

int64_t DnnPlan::workspace_bytes() const {
  return round_up(with_room_to_align(workspace_bytes_), memory_alignment);
}

bool DnnPlan::run(const Call& call) const {
  if (has_failed_) return false;
  IntList ids;
  std::vector<const void*> pointers;
  const auto bind = [&](DnnNode tensor, const void* memory) {
    ids.push_back(static_cast<int64_t>(tensor));
    pointers.push_back(memory);
  };
  for (const auto& [tensor, index] : graph_.inputs_) bind(tensor, call.in[index].bytes());
  for (const auto& [tensor, index] : graph_.outputs_) bind(tensor, call.out[index].bytes());
  for (const auto& [tensor, bits] : graph_.numbers_) bind(tensor, &bits);
  void* const workspace = workspace_bytes_ ? aligned_workspace(call.workspace) : nullptr;

  bool is_queued = false;
  gpu_.dnn().with_handle([&](cudnnHandle_t handle) {
    const Descriptor arrays = finalized(
        CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids},
         {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.data(), std::ssize(pointers)},
         {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace, 1}});
    is_queued = arrays && cudnn_accepts(cudnn().cudnnBackendExecute(handle, plan_.get(), arrays.get()));
  });
  if (is_queued) return true;
  Graphs::refuse_to_record();  // which may be all that it minds
  has_failed_ = true;
  return false;
}

}  // namespace nbla::cuda
