// Runs the .nbla models that `nbla compile` writes. This is model.h with ownership and exceptions.
//
//   nbla::deploy::Model model("lenet.nbla");
//   const float* scores = model.run({{pixels.data(), {1, 1, 28, 28}}})[0].data<float>();
#pragma once

#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "nbla/model.h"

namespace nbla {
namespace deploy {

template <class T>
constexpr nbla_dtype dtype_of() {
  static_assert(std::is_arithmetic<T>::value && sizeof(T) <= 8, "elements are booleans, integers or floats");
  if (std::is_same<T, bool>::value) return NBLA_BOOL;
  if (std::is_floating_point<T>::value) return sizeof(T) == 4 ? NBLA_FLOAT32 : NBLA_FLOAT64;
  if (sizeof(T) == 1) return std::is_signed<T>::value ? NBLA_INT8 : NBLA_UINT8;
  if (sizeof(T) == 2) return std::is_signed<T>::value ? NBLA_INT16 : NBLA_UINT16;
  if (sizeof(T) == 4) return std::is_signed<T>::value ? NBLA_INT32 : NBLA_UINT32;
  return std::is_signed<T>::value ? NBLA_INT64 : NBLA_UINT64;
}

// Dense elements that somebody else owns, with the last axis innermost.
struct ArrayView {
  ArrayView() = default;
  template <class T>
  ArrayView(const T* elements, std::vector<int64_t> sizes)
      : dtype(dtype_of<T>()), shape(std::move(sizes)), memory(elements) {}

  int64_t size() const {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
  }

  template <class T>
  const T* data() const {
    if (dtype != dtype_of<T>()) throw std::runtime_error("data<T>: T is not the dtype of the array");
    return static_cast<const T*>(memory);
  }

  nbla_dtype dtype = NBLA_FLOAT32;
  std::vector<int64_t> shape;
  const void* memory = nullptr;
};

// For one thread at a time. Different models may run at once. Errors are std::runtime_error.
class Model {
 public:
  explicit Model(const std::string& path) {
    nbla_model* opened = nullptr;
    check(nbla_model_open(path.c_str(), &opened));
    model_.reset(opened);
  }
  // The bytes must outlive the model.
  Model(const void* bytes, size_t size) {
    nbla_model* opened = nullptr;
    check(nbla_model_open_memory(bytes, size, &opened));
    model_.reset(opened);
  }

  std::vector<nbla_port> inputs() const { return listed(nbla_model_inputs); }
  std::vector<nbla_port> outputs() const { return listed(nbla_model_outputs); }

  // Before the first run. A KV cache then need not come out dense, and grows in place when it is handed back.
  void grow_state_in_place() { check(nbla_model_grow_state_in_place(model_.get())); }
  // Of a result of the last run, in elements.
  std::vector<int64_t> output_strides(int32_t index) const {
    const size_t rank = results_.at(static_cast<size_t>(index)).shape.size();
    const int64_t* strides = nbla_model_output_strides(model_.get(), index);
    return {strides, strides + rank};
  }

  // The results last until the next run, to which they may be given as inputs.
  const std::vector<ArrayView>& run(const std::vector<ArrayView>& inputs) {
    given_.clear();
    for (const ArrayView& input : inputs)
      given_.push_back(
          {input.dtype, static_cast<int32_t>(input.shape.size()), input.shape.data(), input.memory});
    const nbla_array* array = nullptr;
    check(nbla_model_run(model_.get(), given_.data(), static_cast<int32_t>(given_.size()), &array));
    int32_t count = 0;
    nbla_model_outputs(model_.get(), &count);
    results_.resize(static_cast<size_t>(count));
    for (ArrayView& result : results_) {
      result.dtype = static_cast<nbla_dtype>(array->dtype);
      result.shape.assign(array->shape, array->shape + array->rank);
      result.memory = array->data;
      ++array;
    }
    return results_;
  }

 private:
  struct Close {
    void operator()(nbla_model* model) const { nbla_model_close(model); }
  };

  static void check(nbla_status status) {
    if (status != NBLA_OK) throw std::runtime_error(nbla_last_error());
  }

  std::vector<nbla_port> listed(const nbla_port* (*list)(const nbla_model*, int32_t*)) const {
    int32_t count = 0;
    const nbla_port* ports = list(model_.get(), &count);
    return {ports, ports + count};
  }

  std::unique_ptr<nbla_model, Close> model_;
  std::vector<nbla_array> given_;
  std::vector<ArrayView> results_;
};

}  // namespace deploy
}  // namespace nbla
