#include "dlpack.hpp"

#include "core/memory_exchange.hpp"
#include "graph/devices.hpp"

namespace nbla::python {
namespace {

using namespace core;

constexpr const char *unused_name = "dltensor", *used_name = "used_dltensor";
constexpr int32_t cuda_device = 2;

struct ElementType {
  uint8_t code, bits;
  uint16_t lanes = 1;

  bool operator==(const ElementType&) const = default;
};

// DLPack's DLManagedTensor.
struct ManagedTensor {
  void* data;
  int32_t device_type, device_number, ndim;
  ElementType type;
  int64_t *shape, *strides;  // the latter may be null, for a contiguous tensor
  uint64_t byte_offset;
  void* owner;
  void (*deleter)(ManagedTensor*);
};

ElementType element_type(DType dtype) {
  enum Code : uint8_t { signed_integer = 0, unsigned_integer = 1, real = 2, truth = 6 };
  return visit_dtype(dtype, []<class T>(T) {
    const Code code = std::is_same_v<T, bool>  ? truth
                      : !std::is_integral_v<T> ? real
                      : std::is_signed_v<T>    ? signed_integer
                                               : unsigned_integer;
    return ElementType{code, 8 * sizeof(T)};
  });
}

DType dtype_of(ElementType type) {
#define NBLA_MATCH(name, Type, text) \
  if (element_type(DType::name) == type) return DType::name;
  NBLA_DTYPES(NBLA_MATCH)
#undef NBLA_MATCH
  fail(Exception::Kind::value, "from_dlpack: nbla has no dtype for DLPack's code {} with {} bits",
       int{type.code}, type.bits * type.lanes);
}

MemoryExchange& exchange_of(Device& device) { return dynamic_cast<MemoryExchange&>(device); }

MemoryExchange& gpu_numbered(int number) {
  Device* const device =
      graph::device_for(Context({"cuda:float"}, "CudaCachedArray", std::to_string(number)));
  NBLA_REQUIRE(device, "from_dlpack: the memory is on GPU {}, which nbla cannot use. `nbla doctor` says why.",
               number);
  return exchange_of(*device);
}

struct Export {
  Export(Tensor tensor, std::weak_ptr<SyncedArray> array)
      : layout(Layout::dense(tensor.shape)), exposure(std::move(tensor), std::move(array)) {}

  Layout layout;
  Exposure exposure;
  ManagedTensor managed{};
};

// A consumer may call this from any thread, and even after Python has ended.
void end_export(ManagedTensor* managed) {
  if (!Py_IsInitialized()) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  delete static_cast<Export*>(managed->owner);
  PyGILState_Release(state);
}

ManagedTensor* unused_contents(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, unused_name)) return nullptr;
  return static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, unused_name));
}

void destroy_capsule(PyObject* capsule) {
  if (ManagedTensor* const managed = unused_contents(capsule)) managed->deleter(managed);
}

}  // namespace

int gpu_number_of(const NdArray& array) {
  Device* const device = array.buffer()->device();
  return device ? exchange_of(*device).number() : -1;
}

intptr_t gpu_stream(int number) { return gpu_numbered(number).own_stream(); }

PyObject* new_gpu_capsule(NdArray& array, intptr_t stream, bool copy) {
  Device* const device = array.buffer()->device();
  const DType dtype = array.dtype();
  auto owner = copy ? std::make_unique<Export>(array.read(dtype, device).copy(iota(array.ndim()), dtype),
                                               SyncedArrayPtr())
                    : std::make_unique<Export>(array.modify(dtype, true, device), array.buffer());
  MemoryExchange& gpu = exchange_of(*device);
  if (stream != -1) gpu.make_wait(stream, gpu.own_stream());
  owner->managed = {.data = owner->exposure.tensor().bytes(),
                    .device_type = cuda_device,
                    .device_number = gpu.number(),
                    .ndim = owner->layout.shape.ndim(),
                    .type = element_type(dtype),
                    .shape = owner->layout.shape.data(),
                    .strides = owner->layout.strides.data(),
                    .byte_offset = 0,
                    .owner = owner.get(),
                    .deleter = end_export};
  PyObject* const capsule = PyCapsule_New(&owner->managed, unused_name, destroy_capsule);
  if (capsule) owner.release();
  return capsule;
}

bool is_gpu_capsule(PyObject* capsule) {
  const ManagedTensor* const managed = unused_contents(capsule);
  return managed && managed->device_type == cuda_device;
}

Tensor borrow_gpu_capsule(PyObject* capsule) {
  NBLA_REQUIRE(is_gpu_capsule(capsule), "from_dlpack: an array on a GPU gave no unused capsule for that GPU");
  ManagedTensor* const managed = unused_contents(capsule);
  const DType dtype = dtype_of(managed->type);
  Shape shape;
  for (int axis = 0; axis < managed->ndim; ++axis) shape.push_back(managed->shape[axis]);
  shape.validate();
  Layout given = Layout::dense(shape);
  if (managed->strides) std::copy_n(managed->strides, managed->ndim, given.strides.begin());
  char* const memory = static_cast<char*>(managed->data) + managed->byte_offset;
  const bool is_aligned = reinterpret_cast<uintptr_t>(memory) % MemoryExchange::alignment == 0;
  if (shape.count() > 0 && !(is_aligned && given.is_contiguous())) {
    fail(Exception::Kind::value,
         "only contiguous memory at a multiple of {} bytes can be shared on a GPU, got shape {} with strides "
         "{}. "
         "Make a contiguous copy first.",
         MemoryExchange::alignment, shape, given.strides);
  }

  MemoryExchange& gpu = gpu_numbered(managed->device_number);
  // A capsule names no stream. One that was made without asking for ours is ready on the default one.
  gpu.make_wait(gpu.own_stream(), MemoryExchange::default_stream);
  const auto release = [managed] {
    if (managed->deleter) managed->deleter(managed);
  };
  PyCapsule_SetName(capsule, used_name);
  if (shape.count() > 0)
    return {Layout::dense(shape), dtype, gpu.borrow(memory, shape.count() * size_of(dtype), release)};
  release();
  return Tensor::empty(Layout::dense(shape), dtype);
}

}  // namespace nbla::python
