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
std::string key_of(const Load& load, const WeightSource& weights) {
  if (load.derivation && load.derivation->fingerprint.empty()) return {};
  Fingerprint sources;
  for (const Load& source : sources_of(load)) weights.identify(source.place.slot, sources);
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

FrozenPlan::FrozenPlan(Program program, int input_count, const Options& options, const WeightSource& weights)
    : input_buffers_(input_count, none) {
  plan_.options = options;
  compile_program(program, plan_);
  count_plan();
  memory_.resize(plan_.buffers.size());
  std::vector<const Load*> steady_loads;
  for (const Load& load : plan_.stages[0].loads) {
    if (load.steady || load.derivation) {
      steady_loads.push_back(&load);
    } else {
      input_buffers_[load.place.slot] = plan_.ports.at(load.value).buffer;
      usage_.working += load.type.bytes();
    }
  }
  bind_weights(std::move(steady_loads), weights);
  add_results();
  bind_constants();
  // A run needs only the calls and the buffers.
  plan_.stages = decltype(plan_.stages)();
  plan_.ports = decltype(plan_.ports)();
  plan_.constants = decltype(plan_.constants)();
  plan_.calls.shrink_to_fit();
  plan_.buffers.shrink_to_fit();
  usage_.working += plan_.arena_bytes;
  usage_.plan += std::ssize(plan_.calls) * sizeof(KernelCall) + std::ssize(plan_.buffers) * sizeof(Buffer);
}

// Most constants were only steps on the way to others, and are not kept.
void FrozenPlan::bind_constants() {
  for (const auto& [buffer, tensor] : plan_.constants) {
    const auto shows_it = [buffer](const Result& result) { return result.source.buffer == buffer; };
    if (plan_.buffers[buffer].last == none && std::ranges::none_of(results_, shows_it)) continue;
    memory_[buffer] = static_cast<char*>(tensor.base);
    usage_.plan += constants_.emplace_back(tensor.storage).bytes();
  }
}

void FrozenPlan::bind_weights(std::vector<const Load*> loads, const WeightSource& weights) {
  // The largest go first, so that their passing copies do not come on top of all the others.
  std::ranges::stable_sort(loads, std::greater(), [](const Load* load) { return load->type.bytes(); });
  struct Original {
    int reads_left = 0;
    Tensor tensor;
  };
  std::unordered_map<int, Original> originals;
  for (const Load* load : loads) {
    for (const Load& source : sources_of(*load)) ++originals[source.place.slot].reads_left;
  }
  const auto make = [&](const Load& load) {
    std::unordered_map<int, Tensor> known;
    for (const Load& source : sources_of(load)) {
      Original& original = originals.at(source.place.slot);
      if (!original.tensor) original.tensor = weights.fetch(source.place.slot);
      known[source.value] = original.reads_left == 1 ? std::move(original.tensor) : original.tensor;
    }
    usage_.new_weights += load.type.bytes();
    if (!load.derivation) return known.at(load.value).contiguous();
    known.insert(load.derivation->constants.begin(), load.derivation->constants.end());
    return evaluate(load.derivation->steps, std::move(known), {&load.derivation->result, 1})[0].contiguous();
  };
  for (const Load* load : loads) {
    weights_.push_back(shared_result(key_of(*load, weights), [&] { return make(*load); }));
    memory_[plan_.ports.at(load->value).buffer] = weights_.back()->bytes();
    for (const Load& source : sources_of(*load)) {
      Original& original = originals.at(source.place.slot);
      if (--original.reads_left == 0) original.tensor = {};
    }
  }
  std::ranges::sort(weights_);
  weights_.erase(std::ranges::unique(weights_).begin(), weights_.end());
  for (const auto& weight : weights_) usage_.weights += weight->shape.count() * size_of(weight->dtype);
}

// Each result has memory of its own. One that shows an input, a weight or another result is a copy.
void FrozenPlan::add_results() {
  std::vector<bool> is_result(plan_.buffers.size());
  for (const Write& write : plan_.stages[0].writes) {
    const Operand& port = plan_.ports.at(write.value);
    const Buffer& buffer = plan_.buffers[port.buffer];
    const int64_t bytes = port.view.shape.count() * size_of(port.view.dtype);
    const bool in_place = buffer.kind == Buffer::Kind::separate && !is_result[port.buffer] &&
                          port.view.is_contiguous() && port.view.offset == 0 && bytes == buffer.bytes;
    if (in_place) is_result[port.buffer] = true;
    results_.push_back({port, in_place});
    usage_.working += bytes;
  }
  for (size_t i = 0; i < plan_.buffers.size(); ++i) {
    Buffer& buffer = plan_.buffers[i];
    if (buffer.kind != Buffer::Kind::separate || is_result[i]) continue;
    buffer.kind = Buffer::Kind::arena;
    buffer.offset = plan_.arena_bytes;
    plan_.arena_bytes += round_up(buffer.bytes, memory_alignment);
  }
}

void FrozenPlan::set_input(int slot, const void* elements) {
  if (reads_input(slot)) memory_[input_buffers_[slot]] = static_cast<char*>(const_cast<void*>(elements));
}

void FrozenPlan::run(RunMemory& memory) {
  reserve(memory.arena, plan_.arena_bytes);
  char* const arena = static_cast<char*>(memory.arena.memory());
  for (size_t i = 0; i < memory_.size(); ++i) {
    if (plan_.buffers[i].kind == Buffer::Kind::arena) memory_[i] = arena + plan_.buffers[i].offset;
  }
  memory.results.resize(results_.size());
  for (size_t i = 0; i < results_.size(); ++i) {
    const auto& [source, is_computed_in_place] = results_[i];
    Storage storage = std::exchange(memory.results[i], {}).storage;
    reserve(storage, source.view.shape.count() * size_of(source.view.dtype));
    if (is_computed_in_place) memory_[source.buffer] = static_cast<char*>(storage.memory());
    memory.results[i] = {Layout::dense(source.view.shape), source.view.dtype, std::move(storage)};
  }

  const KernelScope kernels((usage_.working + usage_.weights) / sizeof(float), KernelScope::may_stop_it);
  poison(arena, plan_.arena_bytes);
  for (KernelCall& call : plan_.calls) call.run(plan_, memory_);
  unpoison(arena, plan_.arena_bytes);
  for (size_t i = 0; i < results_.size(); ++i) {
    const auto& [source, is_computed_in_place] = results_[i];
    if (!is_computed_in_place)
      copy(View(source.view, source.view.dtype, memory_[source.buffer]), memory.results[i]);
  }
}

}  // namespace nbla::exec::plan
