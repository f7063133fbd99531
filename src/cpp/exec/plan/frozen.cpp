#include "exec/plan/frozen.hpp"

#include "core/copy.hpp"
#include "core/host.hpp"
#include "core/poison.hpp"

namespace nbla::exec::plan {
namespace {

std::span<const Load> sources_of(const Load& load) {
  return load.derivation ? std::span(load.derivation->sources) : std::span(&load, 1);
}

}  // namespace

Tensor WeightPool::share(const Tensor& weights, const AxisOrder& order) {
  const int64_t bytes = weights.shape.count() * size_of(weights.dtype);
  const bool fits = weights.is_dense_in(order) && weights.offset == 0;
  const Storage storage = fits ? weights.storage : weights.copy(order, weights.dtype).storage;
  const std::string_view elements(static_cast<const char*>(storage.memory()), bytes);
  return {Layout::dense(weights.shape, order), weights.dtype,
          by_elements_.try_emplace(elements, storage).first->second};
}

void WeightPool::drop_unused() {
  std::erase_if(by_elements_, [](const auto& entry) { return !entry.second.shared(); });
}

int64_t WeightPool::bytes() const {
  int64_t total = 0;
  for (const auto& [elements, storage] : by_elements_) total += std::ssize(elements);
  return total;
}

FrozenPlan::FrozenPlan(Program program, int input_count, const Options& options,
                       FunctionRef<Tensor(int)> fetch, WeightPool& pool)
    : inputs_(input_count) {
  plan_.options = options;
  compile_program(program, plan_);
  held_.resize(plan_.buffers.size());
  memory_.resize(plan_.buffers.size());
  for (const auto& [buffer, tensor] : plan_.constants) bind(buffer, tensor);
  std::vector<Load> weights;
  for (const Load& load : plan_.stages[0].loads) {
    if (load.steady || load.derivation) {
      weights.push_back(load);
      continue;
    }
    const Operand& port = plan_.ports.at(load.value);
    bind(port.buffer, inputs_[load.place.slot] = allocate(port.view, port.view.dtype));
  }
  bind_weights(std::move(weights), fetch, pool);
  for (const Write& write : plan_.stages[0].writes) bind_result(plan_.ports.at(write.value));
}

Tensor FrozenPlan::allocate(Layout layout, DType dtype) {
  own_bytes_ += layout.shape.count() * size_of(dtype);
  return Tensor::empty(std::move(layout), dtype);
}

void FrozenPlan::bind(int buffer, const Tensor& tensor) {
  held_[buffer] = tensor.storage;
  memory_[buffer] = static_cast<char*>(tensor.base);
}

void FrozenPlan::bind_weights(std::vector<Load> loads, FunctionRef<Tensor(int)> fetch, WeightPool& pool) {
  // The largest go first, so that their passing copies do not come on top of all the others.
  std::ranges::stable_sort(loads, std::greater(), [](const Load& load) { return load.type.bytes(); });
  struct Original {
    int reads_left = 0;
    Tensor tensor;
  };
  std::unordered_map<int, Original> originals;
  for (const Load& load : loads) {
    for (const Load& source : sources_of(load)) ++originals[source.place.slot].reads_left;
  }
  for (const Load& load : loads) {
    std::unordered_map<int, Tensor> known;
    for (const Load& source : sources_of(load)) {
      Original& original = originals.at(source.place.slot);
      if (!original.tensor) original.tensor = fetch(source.place.slot);
      known[source.value] = original.tensor;
      if (--original.reads_left == 0) original.tensor = {};
    }
    if (const auto& derivation = load.derivation) {
      known.insert(derivation->constants.begin(), derivation->constants.end());
      Tensor derived = evaluate(derivation->steps, std::move(known), {&derivation->result, 1})[0];
      known = {{load.value, std::move(derived)}};
    }
    const Operand& port = plan_.ports.at(load.value);
    bind(port.buffer, pool.share(known.at(load.value), port.view.order()));
  }
}

// A result that shows an input is copied, so that the caller may feed it to the next run.
void FrozenPlan::bind_result(const Operand& port) {
  const Buffer& buffer = plan_.buffers[port.buffer];
  const bool is_computed = buffer.kind == Buffer::Kind::separate;
  if (is_computed && !held_[port.buffer])
    bind(port.buffer, allocate(Layout::dense({buffer.bytes}), DType::uint8));
  const Tensor shown(port.view, port.view.dtype, held_[port.buffer]);
  if (is_computed && shown.is_contiguous())
    results_.push_back({shown, std::nullopt});
  else
    results_.push_back({allocate(Layout::dense(shown.shape), shown.dtype), shown});
}

void FrozenPlan::run(char* arena) {
  for (size_t i = 0; i < memory_.size(); ++i) {
    if (plan_.buffers[i].kind == Buffer::Kind::arena) memory_[i] = arena + plan_.buffers[i].offset;
  }
  const KernelScope kernels((arena_bytes() + own_bytes_) / sizeof(float), KernelScope::may_stop_it);
  poison(arena, arena_bytes());
  for (KernelCall& call : plan_.calls) call.run(plan_, memory_);
  for (const Result& result : results_) {
    if (result.copied_from) copy(*result.copied_from, result.tensor);
  }
}

}  // namespace nbla::exec::plan
