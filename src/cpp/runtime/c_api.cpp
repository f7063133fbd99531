#include "nbla/model.h"
#include "runtime/session.hpp"

using namespace nbla;
using namespace nbla::model;

static_assert(NBLA_BOOL == static_cast<int>(DType::boolean) &&
              NBLA_FLOAT64 == static_cast<int>(DType::float64));

struct nbla_model {
  template <class... Source>
  explicit nbla_model(const Source&... source) : session(source...) {
    for (const Port& port : session.graph().inputs) inputs.push_back(described(port));
    for (const Port& port : session.graph().outputs) outputs.push_back(described(port));
    results.resize(outputs.size());
  }

  nbla_port described(const Port& port) {
    Shape& shape = shapes.emplace_back(port.shape);
    for (int64_t& size : shape) {
      if (size < 0) size = Port::is_free(size) ? NBLA_FREE_SIZE : NBLA_UNKNOWN_SIZE;
    }
    return {port.name.c_str(), static_cast<int32_t>(port.dtype), shape.ndim(), shape.data()};
  }

  Session session;
  std::list<Shape> shapes;  // which the ports point into
  std::vector<nbla_port> inputs, outputs;
  std::vector<View> given;
  std::span<const View> outputs_of_last_run;
  std::vector<nbla_array> results;
};

namespace {

thread_local std::string last_error;

// No exception may cross into C.
nbla_status guarded(FunctionRef<void()> body) {
  try {
    body();
    return NBLA_OK;
  } catch (const Exception& error) {
    last_error = error.what();
    return error.kind() == Exception::Kind::memory ? NBLA_OUT_OF_MEMORY : NBLA_FAILED;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return NBLA_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_error = error.what();
    return NBLA_FAILED;
  }
}

View view_of(const nbla_array& array, int index) {
  NBLA_REQUIRE(array.dtype >= NBLA_BOOL && array.dtype <= NBLA_FLOAT64,
               "inputs[{}].dtype is no nbla_dtype: {}", index, array.dtype);
  NBLA_REQUIRE(array.rank >= 0 && array.rank <= Shape::max_rank,
               "inputs[{}].rank must be from 0 to {}, got {}", index, Shape::max_rank, array.rank);
  NBLA_REQUIRE(array.shape || array.rank == 0, "inputs[{}].shape is null", index);
  const Shape shape(array.shape, array.shape + array.rank);
  shape.validate();
  NBLA_REQUIRE(array.data || shape.count() == 0, "inputs[{}].data is null", index);
  return {Layout::dense(shape), static_cast<DType>(array.dtype), const_cast<void*>(array.data)};
}

// An output that is handed back, whole or cut short, has the strides that it came with.
void restore_strides(View& input, std::span<const View> outputs, int index) {
  for (const View& output : outputs) {
    if (output.bytes() != input.bytes() || output.is_contiguous()) continue;
    NBLA_REQUIRE(
        input.dtype == output.dtype && std::ranges::equal(input.shape, output.shape, std::less_equal()),
        "inputs[{}] is {} {}, but its data is that of an output of {} {}, which is not dense", index,
        input.dtype, input.shape, output.dtype, output.shape);
    input.strides = output.strides;
  }
}

const nbla_port* listed(const std::vector<nbla_port>* ports, int32_t* count) {
  if (count) *count = ports ? static_cast<int32_t>(ports->size()) : 0;
  return ports ? ports->data() : nullptr;
}

}  // namespace

nbla_status nbla_model_open(const char* path, nbla_model** model) {
  if (model) *model = nullptr;
  return guarded([&] {
    NBLA_REQUIRE(path && model, "path and model must not be null");
    *model = new nbla_model(path, path);
  });
}

nbla_status nbla_model_open_memory(const void* bytes, size_t size, nbla_model** model) {
  if (model) *model = nullptr;
  return guarded([&] {
    NBLA_REQUIRE(bytes && model, "bytes and model must not be null");
    *model = new nbla_model(static_cast<const char*>(bytes), size);
  });
}

void nbla_model_close(nbla_model* model) { delete model; }

const nbla_port* nbla_model_inputs(const nbla_model* model, int32_t* count) {
  return listed(model ? &model->inputs : nullptr, count);
}

const nbla_port* nbla_model_outputs(const nbla_model* model, int32_t* count) {
  return listed(model ? &model->outputs : nullptr, count);
}

nbla_status nbla_model_run(nbla_model* model, const nbla_array* inputs, int32_t input_count,
                           const nbla_array** outputs) {
  return guarded([&] {
    NBLA_REQUIRE(model && outputs && (inputs || input_count == 0),
                 "model, inputs and outputs must not be null");
    NBLA_REQUIRE(input_count == std::ssize(model->inputs), "the model takes {} inputs, got {}",
                 model->inputs.size(), input_count);
    model->given.clear();
    for (int i = 0; i < input_count; ++i)
      restore_strides(model->given.emplace_back(view_of(inputs[i], i)), model->outputs_of_last_run, i);
    model->outputs_of_last_run = model->session.run(model->given);
    std::ranges::transform(model->outputs_of_last_run, model->results.begin(), [](const View& result) {
      return nbla_array{static_cast<int32_t>(result.dtype), result.shape.ndim(), result.shape.data(),
                        result.bytes()};
    });
    *outputs = model->results.data();
  });
}

nbla_status nbla_model_grow_state_in_place(nbla_model* model) {
  return guarded([&] {
    NBLA_REQUIRE(model, "model must not be null");
    model->session.grow_state_in_place();
  });
}

const int64_t* nbla_model_output_strides(const nbla_model* model, int32_t index) {
  const bool exists = model && index >= 0 && index < std::ssize(model->outputs_of_last_run);
  return exists ? model->outputs_of_last_run[index].strides.data() : nullptr;
}

const char* nbla_last_error(void) { return last_error.c_str(); }
