// The functions of cuDNN's graph API: the attributes that each descriptor takes, the engines, and execution.
#include "cudnn_backend.hpp"

#include "device.hpp"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

using namespace nbla::emulator;

namespace {

enum Presence { required, optional };

struct AttributeRule {
  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  Presence presence = required;
  int64_t most = 1;                                                            // elements
  std::optional<cudnnBackendDescriptorType_t> descriptor_type = std::nullopt;  // none for any operation
};

AttributeRule descriptor(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                         Presence presence = required) {
  return {name, CUDNN_TYPE_BACKEND_DESCRIPTOR, presence, 1, type};
}
AttributeRule tensor(cudnnBackendAttributeName_t name, Presence presence = required) {
  return descriptor(name, CUDNN_BACKEND_TENSOR_DESCRIPTOR, presence);
}
AttributeRule axes(cudnnBackendAttributeName_t name) {
  return {name, CUDNN_TYPE_INT64, required, CUDNN_DIM_MAX};
}

const std::map<cudnnBackendDescriptorType_t, std::vector<AttributeRule>> rules{
    {CUDNN_BACKEND_TENSOR_DESCRIPTOR,
     {{CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64},
      {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE},
      {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64},
      axes(CUDNN_ATTR_TENSOR_DIMENSIONS),
      axes(CUDNN_ATTR_TENSOR_STRIDES),
      {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, optional},
      {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, optional}}},
    {CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
     {{CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE},
      {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE},
      {CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION, optional},
      {CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, CUDNN_TYPE_FLOAT, optional}}},
    {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
     {descriptor(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, CUDNN_BACKEND_POINTWISE_DESCRIPTOR),
      tensor(CUDNN_ATTR_OPERATION_POINTWISE_XDESC), tensor(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, optional),
      tensor(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)}},
    {CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
     {{CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE},
      {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE},
      {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64},
      axes(CUDNN_ATTR_CONVOLUTION_DILATIONS),
      axes(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
      axes(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS),
      axes(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS)}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {{CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT},
      {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT},
      descriptor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR),
      tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X),
      tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W),
      tensor(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)}},
#if CUDNN_VERSION >= 92100
    {CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
     {tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC),
      descriptor(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, optional),
      {CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID, CUDNN_TYPE_INT64, optional},
      {CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID, CUDNN_TYPE_INT64, optional}}},
    {CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR,
     {tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_QDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_KDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_VDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_ODESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_STATSDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_SCALEDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC),
      tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC),
      descriptor(CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, optional),
      {CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_INPUT_UID, CUDNN_TYPE_INT64, optional},
      {CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_OUTPUT_UID, CUDNN_TYPE_INT64, optional}}},
    {CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR,
     {tensor(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC),
      tensor(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC),
      tensor(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC),
      {CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, CUDNN_TYPE_POINTWISE_MODE}}},
#endif
    {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
     {{CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE},
      {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, required, INT64_MAX}}},
    {CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
     {descriptor(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR),
      {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE}}},
    {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, {}},
    {CUDNN_BACKEND_ENGINE_DESCRIPTOR, {}},
    {CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
     {{CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE},
      descriptor(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)}},
    {CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
     {{CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, required, INT64_MAX},
      {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, required, INT64_MAX},
      {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR}}}};

// Enumerations and floats have 4 bytes.
size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR ? 8 : 4;
}

struct GraphEngine {
  std::optional<cudnnBackendNumericalNote_t> note;
  Rounding rounding;  // of float32
  int64_t workspace_bytes;
};

// In the order of the heuristics. The first must never run.
constexpr GraphEngine engines[] = {{CUDNN_NUMERICAL_NOTE_WINOGRAD, Rounding::none, 0},
                                   {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, Rounding::tf32, 1000},
                                   {std::nullopt, Rounding::none, 0}};

BackendNode& node_of(cudnnBackendDescriptor_t descriptor) { return *static_cast<BackendNode*>(descriptor); }

// False if two different tensors have one id.
bool collect_tensors(const BackendNode& node, std::map<int64_t, GraphTensor>& tensors) {
  if (node.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
    const GraphTensor own(node), &known = tensors.emplace(own.id, own).first->second;
    return own.sizes == known.sizes && own.strides == known.strides && own.is_virtual == known.is_virtual;
  }
  for (const auto& [name, attribute] : node.attributes) {
    for (const BackendNode& child : attribute.descriptors) {
      if (!collect_tensors(child, tensors)) return false;
    }
  }
  return true;
}

bool is_valid_tensor(const BackendNode& node) {
  if (!floats_of(node.get<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE))) return false;
  const GraphTensor tensor(node);
  return tensor.sizes.size() == tensor.strides.size() && std::ranges::min(tensor.sizes) > 0 &&
         std::ranges::min(tensor.strides) > 0 &&
         tensor.alignment % Elements{nullptr, tensor.floats}.bytes(1) == 0;
}

bool is_valid(const BackendNode& node) {
  for (const AttributeRule& rule : rules.at(node.type)) {
    if (rule.presence == required && !node.has(rule.name)) return false;
  }
  std::map<int64_t, GraphTensor> tensors;
  switch (node.type) {
    case CUDNN_BACKEND_TENSOR_DESCRIPTOR: return is_valid_tensor(node);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR: return collect_tensors(node, tensors);
    case CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR:
      return node.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS).size() ==
             node.list(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).size();
    default: return is_consistent(node);
  }
}

// The caller makes the descriptor that receives an answer.
bool fill_in(void* elements, int64_t index, const BackendNode& source, cudnnBackendDescriptorType_t type,
             int engine) {
  BackendNode* const target = static_cast<BackendNode**>(elements)[index];
  if (!target || target->type != type) return false;
  *target = {type, source.attributes, true, engine};
  return true;
}

}  // namespace

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* made) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  if (!rules.contains(type)) return CUDNN_STATUS_NOT_SUPPORTED;
  *made = new BackendNode{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &node_of(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* elements) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  BackendNode& node = node_of(descriptor);
  if (node.is_finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  const auto& own_rules = rules.at(node.type);
  const auto rule = std::ranges::find(own_rules, name, &AttributeRule::name);
  if (rule == own_rules.end() || rule->type != type || count < 1 || count > rule->most || !elements)
    return CUDNN_STATUS_BAD_PARAM;
  BackendNode::Attribute attribute;
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    attribute.bytes.assign(static_cast<const char*>(elements), count * size_of(type));
  for (int64_t i = 0; i < count && type == CUDNN_TYPE_BACKEND_DESCRIPTOR; ++i) {
    const BackendNode& child = *static_cast<const BackendNode* const*>(elements)[i];
    if (!child.is_finalized || child.type != rule->descriptor_type.value_or(child.type))
      return CUDNN_STATUS_BAD_PARAM;
    attribute.descriptors.push_back(child);
  }
  node.attributes[name] = std::move(attribute);
  return CUDNN_STATUS_SUCCESS;
}

// Tests can also make "cudnnExecutionPlan" fail, as when an engine's kernel does not compile.
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  BackendNode& node = node_of(descriptor);
  if (node.is_finalized || !is_valid(node)) return CUDNN_STATUS_BAD_PARAM;
  if (node.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    if (const int status = enter_call("cudnnExecutionPlan")) return static_cast<cudnnStatus_t>(status);
    node.engine = node.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).engine;
  }
  node.is_finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t* count,
                                       void* elements) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  const BackendNode& node = node_of(descriptor);
  if (!node.is_finalized) return CUDNN_STATUS_NOT_INITIALIZED;
  if (room < 1 || !count || !elements) return CUDNN_STATUS_BAD_PARAM;
  const auto asks = [&](cudnnBackendDescriptorType_t of, cudnnBackendAttributeName_t which,
                        cudnnBackendAttributeType_t as) {
    return node.type == of && name == which && type == as;
  };
  *count = 1;
  if (asks(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, CUDNN_ATTR_ENGINEHEUR_RESULTS,
           CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    *count = is_supported(node.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH))
                 ? std::min(room, std::ssize(engines))
                 : 0;
    for (int i = 0; i < *count; ++i) {
      if (!fill_in(elements, i, node, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, i)) return CUDNN_STATUS_BAD_PARAM;
    }
  } else if (asks(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, CUDNN_ATTR_ENGINECFG_ENGINE,
                  CUDNN_TYPE_BACKEND_DESCRIPTOR)) {
    if (!fill_in(elements, 0, node, CUDNN_BACKEND_ENGINE_DESCRIPTOR, node.engine))
      return CUDNN_STATUS_BAD_PARAM;
  } else if (asks(CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                  CUDNN_TYPE_NUMERICAL_NOTE)) {
    const auto& note = engines[node.engine].note;
    *count = note.has_value();
    if (note) *static_cast<cudnnBackendNumericalNote_t*>(elements) = *note;
  } else if (asks(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                  CUDNN_TYPE_INT64)) {
    *static_cast<int64_t*>(elements) = engines[node.engine].workspace_bytes;
  } else {
    return CUDNN_STATUS_BAD_PARAM;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque_plan,
                                  cudnnBackendDescriptor_t opaque_pack) {
  NBLA_LIBRARY_CALL(cudnnStatus_t);
  const BackendNode &plan = node_of(opaque_plan), &pack = node_of(opaque_pack);
  if (plan.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ||
      pack.type != CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR || !plan.is_finalized || !pack.is_finalized)
    return CUDNN_STATUS_BAD_PARAM;
  const GraphEngine& engine = engines[plan.engine];
  if (engine.note == CUDNN_NUMERICAL_NOTE_WINOGRAD) crash("cuDNN's engine mixes whole tiles");
  void* const workspace = pack.get<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  if (reinterpret_cast<uintptr_t>(workspace) % 256 != 0) crash("cuDNN's workspace is misaligned");
  if (current_device() != handle->device ||
      (engine.workspace_bytes && !is_device_memory(workspace, engine.workspace_bytes)))
    return CUDNN_STATUS_EXECUTION_FAILED;

  const BackendNode& graph =
      plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  std::map<int64_t, GraphTensor> tensors;
  collect_tensors(graph, tensors);
  const auto ids = pack.list(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  GraphMemory memory;
  for (const auto& [id, tensor] : tensors) {
    if (std::ranges::count(ids, id) != !tensor.is_virtual) return CUDNN_STATUS_BAD_PARAM;
    if (tensor.is_virtual) continue;
    void* const data = pointers[std::ranges::find(ids, id) - ids.begin()];
    if (reinterpret_cast<uintptr_t>(data) % tensor.alignment != 0)
      crash("cuDNN's engine meets a misaligned tensor");
    // A number is the host's, and is read now.
    if (tensor.is_by_value) {
      memory.keep(id, {*static_cast<const float*>(data)});
      continue;
    }
    memory.bind(id, data);
    if (!is_device_memory(data, memory.elements(tensor).bytes(tensor.extent())))
      return CUDNN_STATUS_EXECUTION_FAILED;
  }
  enqueue_kernel(handle->stream, [=] {
    if (engine.workspace_bytes) std::memset(workspace, 0xff, engine.workspace_bytes);
    GraphMemory own = memory;
    run_graph(graph, own, engine.rounding);
  });
  return CUDNN_STATUS_SUCCESS;
}
