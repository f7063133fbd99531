#include "exec/plan/run.hpp"

#include <chrono>

#include "core/host.hpp"
#include "core/poison.hpp"
#include "core/sparse_rows.hpp"
#include "core/spill.hpp"
#include "exec/interpreter.hpp"
#include "exec/plan/derived.hpp"
#include "exec/plan/device_calls.hpp"
#include "exec/plan/passes/sparse_gradients.hpp"

namespace nbla::exec::plan {
namespace {

using Clock = std::chrono::steady_clock;

// A host's op may have changed anything since the schedule was made.
Tensor read_loaded(const Load& load, const Schedule& schedule, Device* device) {
  const NdArrayPtr array = schedule.array(load.place);
  NBLA_REQUIRE(array->shape() == load.type.shape,
               "a variable's shape changed from {} to {} while its graph ran", load.type.shape,
               array->shape());
  return array->read(load.type.dtype, device);
}

// A weight that has had a gradient is being trained, and would only be copied back at the next step.
void spill_unless_trained(const Load& source, const Schedule& schedule) {
  const NdArray& weight = *schedule.array(source.place);
  if (std::cmp_less(source.type.bytes(), least_spilled_bytes) || weight.buffer()->device()) return;
  if (schedule.array({source.place.slot, true})->buffer()->written_at() == 0) spill(weight.read());
}

bool is_sparse(const Plan& plan, int value) {
  const Buffer& buffer = plan.buffers[plan.ports.at(value).buffer];
  return buffer.kind == Buffer::Kind::separate && makes_sparse_rows(*plan.calls[buffer.first].op);
}

void add_sparse_to(NdArray& array, Tensor block) {
  if (array.buffer()->holds_nothing()) return SparseArray::assign(array, std::move(block));
  add_to(array, SparseRows(block.base).dense(array.shape()), DType::float32);
}

// A plan's calls hold the pointers of the run that is using it.
class Occupation {
 public:
  explicit Occupation(Plan& plan) : plan_(plan) { plan.running = true; }
  ~Occupation() { plan_.running = false; }
  Occupation(const Occupation&) = delete;

 private:
  Plan& plan_;
};

}  // namespace

bool guards_hold(const Plan& plan, const Schedule& schedule) {
  return std::ranges::all_of(plan.guards, [&](const Guard& guard) {
    return guard.backward != schedule.pattern().backward ||
           schedule.array(guard.place)->dtype() == guard.dtype;
  });
}

Run::Run(std::shared_ptr<Plan> plan)
    : plan_(std::move(plan)), held_(plan_->buffers.size()), memory_(held_.size()) {
  for (const auto& [buffer, tensor] : plan_->constants) {
    held_[buffer] = tensor.storage;
    memory_[buffer] = static_cast<char*>(tensor.base);
  }
}

void Run::allocate_arena() {
  arena_ = Storage(plan_->arena_bytes, plan_->device);
  if (!plan_->device) poison(arena_.memory(), arena_.bytes());
  for (size_t i = 0; i < memory_.size(); ++i) {
    const Buffer& buffer = plan_->buffers[i];
    if (buffer.kind == Buffer::Kind::arena) memory_[i] = static_cast<char*>(arena_.memory()) + buffer.offset;
  }
}

void Run::execute(const Schedule& schedule, const GradientWatch& watch) {
  const Occupation occupation(*plan_);
  FinalGradients finals(schedule, watch);
  finals.announce_before(0);
  const bool backward = schedule.pattern().backward;
  // The backward pass overwrites saved values, so a failed one cannot be tried again on them.
  awaits_backward_ = false;
  for (int number = 0; number < std::ssize(plan_->stages); ++number) {
    const Stage& stage = plan_->stages[number];
    if (stage.backward != backward) continue;
    load(number, schedule);
    // What the last run left is freed first, so that this one can have its memory.
    for (const Write& write : stage.writes) {
      SyncedArray& buffer = *schedule.array(write.place)->buffer();
      if (write.frees_early && !buffer.exposed() && !(backward && buffer.recipe())) buffer.clear();
    }
    if (!arena_) allocate_arena();
    const bool watched = !watch.arrays.empty();
    const std::vector<Write> left =
        watched ? run_to_final_gradients(number, schedule, finals) : std::vector<Write>();
    run_calls(number);
    write(watched ? left : stage.writes, schedule);
    if (stage.opaque_task == none) continue;
    backward ? interpret_backward(schedule, stage.opaque_task)
             : interpret_forward(schedule.node(stage.opaque_task));
    finals.announce_before(stage.opaque_task + 1);
  }
  awaits_backward_ = !backward;
  finals.announce_before(schedule.size());
}

// Writes and announces each watched gradient right after the last call that needs it, rather than when the
// stage ends. The calls stay as they are, so watching changes no result. Gives the writes that are left.
std::vector<Write> Run::run_to_final_gradients(int stage, const Schedule& schedule, FinalGradients& finals) {
  const int opaque_task = plan_->stages[stage].opaque_task;
  const int end_task = opaque_task == none ? schedule.size() : opaque_task;
  const auto buffer_of = [&](const Write& write) { return plan_->ports.at(write.value).buffer; };
  std::unordered_map<int, int> writes_of;  // each buffer, from this stage on
  for (const Stage& later : std::span(plan_->stages).subspan(stage)) {
    for (const Write& write : later.writes) {
      if (write.value != none) ++writes_of[buffer_of(write)];
    }
  }
  const auto can_be_early = [&](const Write& write) {
    const NdArrayPtr& array = schedule.array(write.place);
    // Calls may be reading an exposed array in place.
    if (write.value == none || !finals.is_final_before(*array, end_task) || array->buffer()->exposed())
      return false;
    const Buffer& buffer = plan_->buffers[buffer_of(write)];
    return buffer.kind == Buffer::Kind::separate && plan_->calls[buffer.last].stage == stage;
  };
  const auto last_call = [&](const Write& write) { return plan_->buffers[buffer_of(write)].last; };

  std::vector<Write> early, left;
  for (const Write& write : plan_->stages[stage].writes)
    (can_be_early(write) ? early : left).push_back(write);
  std::ranges::sort(early, {}, last_call);
  for (const Write& gradient : early) {
    run_calls(stage, last_call(gradient) + 1);
    const int buffer = buffer_of(gradient);
    write({&gradient, 1}, schedule);
    // As its only owner, the array can be reduced in place.
    if (--writes_of[buffer] == 0) held_[buffer] = {};
    finals.announce(*schedule.array(gradient.place));
  }
  return left;
}

void Run::load(int stage, const Schedule& schedule) {
  // An exposed array may change under a value that outlives its stage.
  const bool outlives = stage + 1 < std::ssize(plan_->stages);
  for (const Load& load : plan_->stages[stage].loads) {
    const BufferView& port = plan_->ports.at(load.value);
    Tensor tensor = fetch(load, schedule);
    const bool fits = tensor.strides == port.view.strides || tensor.is_dense_in(port.view.order());
    if (!fits || tensor.offset != 0 || (outlives && tensor.storage.exposed()))
      tensor = tensor.copy(port.view.order(), tensor.dtype);
    memory_[port.buffer] = static_cast<char*>(tensor.base);
    held_[port.buffer] = std::move(tensor.storage);
  }
  if (plan_->deferred.empty() || measuring_) return;
  for (const Load& load : plan_->replay_loads[stage])
    replay_inputs_.emplace_back(load.value, read_loaded(load, schedule, plan_->device).stable());
}

Tensor Run::fetch(const Load& load, const Schedule& schedule) {
  if (load.derivation) return derive(load, schedule);
  // A measurement stores nothing, so what its later stages read may not be there.
  const SyncedArray& buffer = *schedule.array(load.place)->buffer();
  if (measuring_ && (buffer.cleared() || buffer.recipe()))
    return Tensor::filled(load.type.shape, load.type.dtype, 0).on(plan_->device);
  return read_loaded(load, schedule, plan_->device);
}

Tensor Run::derive(const Load& load, const Schedule& schedule) {
  const Derivation& derivation = *load.derivation;
  Plan::Kept& kept = plan_->kept[load.value];
  bool unchanged = static_cast<bool>(kept.result), trusted = true;
  const bool is_first = kept.written_at.empty();
  kept.written_at.resize(derivation.sources.size());
  for (size_t i = 0; i < derivation.sources.size(); ++i) {
    const SyncedArray& source = *schedule.array(derivation.sources[i].place)->buffer();
    unchanged &= std::exchange(kept.written_at[i], source.written_at()) == source.written_at();
    trusted &= !source.exposed_to_writes() && !source.cleared();
  }
  if (unchanged && trusted) return *kept.result;
  kept.result = nullptr;
  const auto compute = [&] {
    std::unordered_map<int, Tensor> known = derivation.constants;
    for (const Load& source : derivation.sources)
      known[source.value] = read_loaded(source, schedule, nullptr);
    return evaluate(derivation.steps, std::move(known), {&derivation.result, 1})[0].contiguous();
  };
  kept.result = trusted ? shared_result(derivation, kept.written_at, compute)
                        : std::make_shared<const Tensor>(compute());
  // Weights that have changed under this plan are likely to change again.
  if (is_first && trusted) {
    for (const Load& source : derivation.sources) spill_unless_trained(source, schedule);
  }
  return *kept.result;
}

void Run::run_calls(int stage, size_t end) {
  if (plan_->device) next_call_ = run_as_stretch(plan_, stage, next_call_, end, held_, memory_);
  // The host's lock is taken back this often, to look for an interrupt.
  constexpr std::chrono::milliseconds stretch{100};
  const auto has_more = [&] {
    return next_call_ < std::min(end, plan_->calls.size()) && plan_->calls[next_call_].stage == stage;
  };
  while (has_more()) {
    check_interrupt();
    const KernelScope kernels(plan_->arena_bytes / sizeof(float) + plan_->calls[next_call_].call.elements(),
                              KernelScope::may_stop_it);
    const Clock::time_point deadline = Clock::now() + stretch;
    do {
      run_next(end);
    } while (has_more() && Clock::now() < deadline);
  }
}

void Run::run_next(size_t end) {
  const bool is_pair = next_call_ + 1 < end && plan_->calls[next_call_].pairs_with_next();
  const std::span<KernelCall> calls = std::span(plan_->calls).subspan(next_call_, is_pair ? 2 : 1);
  next_call_ += calls.size();
  for (const KernelCall& call : calls) {
    for (const int output : call.outputs) {
      if (plan_->buffers[output].kind != Buffer::Kind::separate) continue;
      held_[output] = Storage(plan_->buffers[output].bytes, plan_->device);
      memory_[output] = static_cast<char*>(held_[output].memory());
    }
  }
  is_pair ? calls[0].run_with(calls[1], *plan_, memory_) : calls[0].run(*plan_, memory_);
  for (const KernelCall& call : calls) {
    for (const int buffer : call.releases) held_[buffer] = {};
  }
}

void Run::write(std::span<const Write> writes, const Schedule& schedule) {
  // All values are taken first, since one may be a view of an exposed array that another is written to.
  std::vector<Tensor> values;
  for (const Write& write : writes) {
    if (write.value == none) continue;
    const BufferView& port = plan_->ports.at(write.value);
    values.push_back(Tensor(port.view, port.view.dtype, held_[port.buffer]).stable());
  }
  auto value = values.begin();
  for (const Write& write : writes) {
    const NdArrayPtr array = schedule.array(write.place);
    switch (write.kind) {
      case Write::Kind::store: array->assign(std::move(*value++)); break;
      case Write::Kind::add:
        if (is_sparse(*plan_, write.value))
          add_sparse_to(*array, std::move(*value++));
        else
          add_to(*array, std::move(*value++), write.dtype);
        break;
      case Write::Kind::zero: array->zero(); break;
      case Write::Kind::clear: array->clear(); break;
      case Write::Kind::defer:
        array->buffer()->defer(shared_from_this(), write.dtype);
        array->buffer()->touch();
        deferred_.push_back(array->buffer());
        break;
    }
  }
}

bool Run::continues_with(const Schedule& backward) const {
  if (!awaits_backward_ || plan_->running || plan_->options.isa != active_isa() ||
      backward.pattern() != plan_->backward_pattern || !guards_hold(*plan_, backward)) {
    return false;
  }
  for (size_t i = 0; i < deferred_.size(); ++i) {
    const SyncedArrayPtr& buffer = backward.array({plan_->deferred[i].backward_slot})->buffer();
    if (buffer->recipe().get() != this || buffer != deferred_[i].lock()) return false;
  }
  return true;
}

void Run::materialize() {
  on_outcome(Outcome::replayed, nullptr);
  awaits_backward_ = false;
  if (!plan_->running) {
    arena_ = {};
    held_.clear();
  }
  std::vector<int> results;
  for (const Deferred& array : plan_->deferred) results.push_back(array.value);
  const std::vector<Tensor> values =
      evaluate(plan_->replay_steps, {replay_inputs_.begin(), replay_inputs_.end()}, results, plan_->device);
  for (size_t i = 0; i < deferred_.size(); ++i) {
    const SyncedArrayPtr buffer = deferred_[i].lock();
    if (buffer && buffer->recipe().get() == this) buffer->restore(values[i]);
  }
}

std::vector<Run::Measurement> Run::measure(const Schedule* forward, const Schedule* backward) {
  measuring_ = true;
  allocate_arena();
  std::vector<Measurement> measurements;
  const auto recorded_tasks = [recorder = TaskRecorder::active()] {
    return recorder ? recorder->take() : TaskTimes();
  };
  for (int stage = 0; stage < std::ssize(plan_->stages); ++stage) {
    load(stage, plan_->stages[stage].backward ? *backward : *forward);
    while (next_call_ < plan_->calls.size() && plan_->calls[next_call_].stage == stage) {
      check_interrupt();
      const KernelScope kernels(0);
      AlgorithmLog log;
      recorded_tasks();  // drops what came before the call
      const Clock::time_point start = Clock::now();
      run_next(TaskRecorder::active() ? SIZE_MAX : next_call_ + 1);
      if (plan_->device) plan_->device->synchronize();
      const std::chrono::duration<double> time = Clock::now() - start;
      TaskTimes tasks = recorded_tasks();
      measurements.push_back({time.count(), log.names, std::move(tasks)});
      measurements.resize(next_call_);
    }
  }
  return measurements;
}

}  // namespace nbla::exec::plan
