#include "exec/plan/frozen.hpp"

#include "core/copy.hpp"
#include "core/host.hpp"
#include "core/integers.hpp"
#include "core/poison.hpp"
#include "exec/plan/planner.hpp"

namespace nbla::exec::plan {
namespace {

std::span<const Load> sources_of(const Load& load) {
  return load.derivation ? std::span(load.derivation->sources) : std::span(&load, 1);
}

// Empty if the derivation has no fingerprint.
std::string key_of(const Load& load, FunctionRef<void(int, Fingerprint&)> identify) {
  if (load.derivation && load.derivation->fingerprint.empty()) return {};
  Fingerprint sources;
  for (const Load& source : sources_of(load)) identify(source.place.slot, sources);
  return "frozen" + (load.derivation ? load.derivation->fingerprint : "") + sources.bytes();
}

}  // namespace

// A size that keeps rising, as a decoder's does, gets room to spare, so that most runs find enough.
void reserve(Storage& storage, int64_t bytes) {
  const bool is_own = storage && !storage.shared();
  if (is_own && std::cmp_greater_equal(storage.bytes(), bytes)) return;
  const int64_t spare = is_own ? static_cast<int64_t>(storage.bytes()) / 8 : 0;
  storage = {};
  storage = Storage(bytes + spare);
}

int64_t FrozenWeights::bytes() const {
  std::vector<const Tensor*> distinct;
  for (const std::shared_ptr<const Tensor>& tensor : tensors) distinct.push_back(tensor.get());
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  int64_t total = 0;
  for (const Tensor* tensor : distinct) total += tensor->shape.count() * size_of(tensor->dtype);
  return total;
}

FrozenCalls::FrozenCalls(Program program, int input_count, const Options& options, Results results)
    : input_buffers_(input_count, none) {
  plan_.options = options;
  compile_program(program, plan_);
  count_plan();
  memory_.resize(plan_.buffers.size());
  std::vector<Load*> steady_loads;
  for (Load& load : plan_.stages[0].loads) {
    if (load.steady || load.derivation) {
      steady_loads.push_back(&load);
    } else {
      input_buffers_[load.place.slot] = plan_.ports.at(load.value).buffer;
      input_bytes_ += load.type.bytes();
    }
  }
  // The largest go first, so that their passing copies do not come on top of all the others.
  std::ranges::stable_sort(steady_loads, std::greater(), [](const Load* load) { return load->type.bytes(); });
  for (Load* load : steady_loads) {
    weight_buffers_.push_back(plan_.ports.at(load->value).buffer);
    weight_loads_.push_back(std::move(*load));
  }
  add_results(results);
  bind_constants();
  // A run needs only the calls and the buffers.
  plan_.stages = decltype(plan_.stages)();
  plan_.ports = decltype(plan_.ports)();
  plan_.constants = decltype(plan_.constants)();
  plan_.calls.shrink_to_fit();
  plan_.buffers.shrink_to_fit();
}

int64_t FrozenCalls::own_bytes() const {
  size_t bytes = plan_.buffers.size() * sizeof(Buffer) + results_.size() * sizeof(Result) +
                 weight_loads_.size() * (sizeof(Load) + sizeof(Derivation));
  for (const KernelCall& call : plan_.calls) {
    // A long list of views lies outside its call.
    bytes += sizeof call + (call.inputs.size() + call.outputs.size()) * sizeof(View);
  }
  for (const Storage& constant : constants_) bytes += constant.bytes();
  return static_cast<int64_t>(bytes);
}

// Most constants were only steps on the way to others, and are not kept.
void FrozenCalls::bind_constants() {
  for (const auto& [buffer, tensor] : plan_.constants) {
    const auto shows_it = [buffer](const Result& result) { return result.source.buffer == buffer; };
    if (plan_.buffers[buffer].last == none && std::ranges::none_of(results_, shows_it)) continue;
    memory_[buffer] = static_cast<char*>(tensor.base);
    constants_.push_back(tensor.storage);
  }
}

FrozenWeights FrozenCalls::fetch_weights(const WeightSource& weights) const {
  FrozenWeights fetched;
  struct Original {
    int reads_left = 0;
    Tensor tensor;
  };
  std::unordered_map<int, Original> originals;
  for (const Load& load : weight_loads_) {
    for (const Load& source : sources_of(load)) ++originals[source.place.slot].reads_left;
  }
  const auto make = [&](const Load& load) {
    std::unordered_map<int, Tensor> known;
    for (const Load& source : sources_of(load)) {
      Original& original = originals.at(source.place.slot);
      if (!original.tensor) original.tensor = weights.fetch(source.place.slot);
      known[source.value] = original.reads_left == 1 ? std::move(original.tensor) : original.tensor;
    }
    fetched.new_bytes += load.type.bytes();
    if (!load.derivation) return known.at(load.value).contiguous();
    known.insert(load.derivation->constants.begin(), load.derivation->constants.end());
    return evaluate(load.derivation->steps, std::move(known), {&load.derivation->result, 1})[0].contiguous();
  };
  for (const Load& load : weight_loads_) {
    fetched.tensors.push_back(shared_result(key_of(load, weights.identify), [&] { return make(load); }));
    for (const Load& source : sources_of(load)) {
      Original& original = originals.at(source.place.slot);
      if (--original.reads_left == 0) original.tensor = {};
    }
  }
  return fetched;
}

std::string FrozenCalls::key_of_weights(FunctionRef<void(int, Fingerprint&)> identify) const {
  std::string all = std::to_string(weight_loads_.size());
  for (const Load& load : weight_loads_) {
    const std::string key = key_of(load, identify);
    if (key.empty()) return {};
    all.append(",").append(std::to_string(key.size())).append(key);
  }
  return all;
}

void FrozenCalls::set_weights(const FrozenWeights& weights) {
  for (size_t i = 0; i < weight_buffers_.size(); ++i)
    memory_[weight_buffers_[i]] = weights.tensors[i]->bytes();
}

// Each result has memory of its own. One that shows an input, a weight or another result is a copy.
void FrozenCalls::add_results(Results results) {
  std::vector<bool> is_result(plan_.buffers.size());
  for (const Write& write : plan_.stages[0].writes) {
    const BufferView& port = plan_.ports.at(write.value);
    const Buffer& buffer = plan_.buffers[port.buffer];
    const int64_t bytes = port.view.shape.count() * size_of(port.view.dtype);
    const bool has_layout = results == Results::dense ? port.view.is_dense() : port.view.is_contiguous();
    const bool in_place = buffer.kind == Buffer::Kind::separate && !is_result[port.buffer] && has_layout &&
                          port.view.offset == 0 && bytes == buffer.bytes;
    if (in_place) is_result[port.buffer] = true;
    results_.push_back({port, in_place});
  }
  for (size_t i = 0; i < plan_.buffers.size(); ++i) {
    Buffer& buffer = plan_.buffers[i];
    if (buffer.kind != Buffer::Kind::separate || is_result[i]) continue;
    buffer.kind = Buffer::Kind::arena;
    buffer.offset = plan_.arena_bytes;
    plan_.arena_bytes += round_up(buffer.bytes, memory_alignment);
  }
}

AxisOrder FrozenCalls::order_of_result(int index) const {
  const auto& [source, is_computed_in_place] = results_[index];
  return is_computed_in_place ? source.view.order() : iota(source.view.shape.ndim());
}

void FrozenCalls::set_input(int slot, const void* elements) {
  if (reads_input(slot)) memory_[input_buffers_[slot]] = static_cast<char*>(const_cast<void*>(elements));
}

void FrozenCalls::run(void* arena, FunctionRef<const View&(int)> target) {
  for (size_t i = 0; i < memory_.size(); ++i) {
    const Buffer& buffer = plan_.buffers[i];
    if (buffer.kind == Buffer::Kind::arena) memory_[i] = static_cast<char*>(arena) + buffer.offset;
  }
  for (int i = 0; i < std::ssize(results_); ++i) {
    if (results_[i].is_computed_in_place) memory_[results_[i].source.buffer] = target(i).bytes();
  }
  poison(arena, plan_.arena_bytes);
  for (auto next = plan_.calls.begin(); next != plan_.calls.end();) {
    KernelCall& call = *next++;
    call.pairs_with_next() ? call.run_with(*next++, plan_, memory_) : call.run(plan_, memory_);
  }
  unpoison(arena, plan_.arena_bytes);
  for (int i = 0; i < std::ssize(results_); ++i) {
    const auto& [source, is_computed_in_place] = results_[i];
    if (!is_computed_in_place) copy(View(source.view, source.view.dtype, memory_[source.buffer]), target(i));
  }
}

FrozenPlan::FrozenPlan(Program program, int input_count, const Options& options, const WeightSource& weights)
    : FrozenCalls(std::move(program), input_count, options, Results::contiguous),
      weights_(fetch_weights(weights)) {
  set_weights(weights_);
  weight_loads_ = decltype(weight_loads_)();
  weight_buffers_ = decltype(weight_buffers_)();
  usage_ = {weights_.bytes(), weights_.new_bytes, arena_bytes() + input_bytes_, own_bytes()};
  for (const Result& result : results_)
    usage_.working += result.source.view.shape.count() * size_of(result.source.view.dtype);
}

void FrozenPlan::add_usage(const Usage& more) {
  usage_ = {usage_.weights + more.weights, usage_.new_weights + more.new_weights,
            usage_.working + more.working, usage_.plan + more.plan};
}

void FrozenPlan::run(RunMemory& memory) {
  reserve(memory.arena, arena_bytes());
  memory.results.resize(results_.size());
  for (size_t i = 0; i < results_.size(); ++i) {
    const View& result = results_[i].source.view;
    Storage storage = std::exchange(memory.results[i], {}).storage;
    reserve(storage, result.shape.count() * size_of(result.dtype));
    memory.results[i] = {Layout::dense(result.shape), result.dtype, std::move(storage)};
  }
  const KernelScope kernels((usage_.working + usage_.weights) / sizeof(float), KernelScope::may_stop_it);
  FrozenCalls::run(memory.arena.memory(), [&](int result) -> const View& { return memory.results[result]; });
}

}  // namespace nbla::exec::plan
