#include "exec/plan/trace.hpp"

#include <deque>

#include "exec/machine.hpp"
#include "exec/plan/obstacle.hpp"
#include "exec/plan/owners.hpp"
#include "exec/plan/passes/typed_storage.hpp"
#include "exec/plan/rounding.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/wide.hpp"
#include "ops/levels.hpp"

namespace nbla::exec::plan {
namespace {

constexpr const char* unknown_dtype =
    "a PythonFunction's result is passed on in a dtype that only a run tells";

// What is known of one buffer within the present stage.
struct Contents {
  std::optional<Write::Kind> pending;  // what the array itself has not been told yet
  Value value;                         // stored, or to be added
  DType dtype = DType::float32;
  Place place{none};
  SmallVector<Value, 1> loaded;  // in each dtype that was asked for
  int last_stored = none;
  bool was_read = false;
  bool is_private = false;  // it will be dropped or deferred, so that nobody is promised to see it
  bool written_by_host = false;
};

class Tracer final : public Machine {
 public:
  Tracer(Moment steady_since, const Foreseen& foreseen) : steady_since_(steady_since), foreseen_(foreseen) {}

  Trace run(const Schedule* forward, const Schedule* backward) {
    const Scope scope(*this);
    if (forward && backward) choose_deferred(*forward, *backward);
    if (forward) trace_pass(*forward);
    if (backward && (!forward || !trace_.deferred.empty())) trace_pass(*backward);
    return std::move(trace_);
  }

  Values apply(const OpPtr& op, const Values& inputs) override { return recorder_.record(op, inputs); }

  Value load(ArrayOf array, std::optional<DType> dtype) override {
    Contents& contents = contents_of(*array.get());
    const Shape& shape = array.slot.shape();
    if (contents.pending == Write::Kind::clear) give_up("a value is read after the pass has cleared it");
    if (contents.pending == Write::Kind::zero) return constant(shape, 0);
    if (contents.pending == Write::Kind::store) {
      return cast(reshape(contents.value, shape), dtype.value_or(contents.value.dtype()));
    }
    if (!dtype) {
      if (contents.written_by_host) give_up(unknown_dtype);
      dtype = own_dtype(array, contents);
    }
    const DType stored = holds_levels(array, contents) ? own_dtype(array, contents) : *dtype;
    const Value held = cast(reshape(read(array, contents, stored), shape), *dtype);
    return contents.pending == Write::Kind::add ? held + reshape(contents.value, shape) : held;
  }

  DType wide_or_float32(ArrayOf array) override {
    const Contents& contents = contents_of(*array.get());
    const DType dtype = contents.pending ? contents.dtype : own_dtype(array, contents);
    // A host's op is expected to go on writing float32 once it has done so.
    const bool is_open = is_wide(dtype) || array.get()->buffer()->written_at() == 0;
    if (contents.written_by_host && !contents.pending && contents.last_stored == none && is_open)
      give_up(unknown_dtype);
    return is_wide(dtype) ? dtype : DType::float32;
  }

  void store(ArrayOf array, const Value& value) override {
    change(array, Write::Kind::store, value, value.dtype());
  }

  void add(ArrayOf array, const Value& value, DType dtype) override {
    const Contents& contents = contents_of(*array.get());
    if (!contents.pending) return change(array, Write::Kind::add, value, dtype);
    if (contents.pending == Write::Kind::add) {
      return change(array, Write::Kind::add, reshape(contents.value, value.shape()) + value, dtype);
    }
    store(array,
          cast(contents.pending == Write::Kind::store ? load(array, DType::float32) + value : value, dtype));
  }

  void zero(ArrayOf array) override { change(array, Write::Kind::zero, {}, DType::float32); }

 private:
  [[noreturn]] void give_up(const char* reason) const { throw Obstacle{reason, traced_node_}; }

  Stage& stage() { return trace_.program.stages.back(); }
  Place place_of(ArrayOf array) const { return {schedule_->number_of(array.slot), array.grad}; }

  int number_of(const NdArray& array) {
    const int number = numbers_.insert(array.buffer().get());
    if (number == std::ssize(buffers_)) buffers_.emplace_back();
    return number;
  }
  Contents& contents_of(const NdArray& array) { return buffers_[number_of(array)]; }

  const View* foreseen(const SyncedArray& buffer) const {
    const auto found = foreseen_.find(&buffer);
    return found == foreseen_.end() || buffer.exposed() ? nullptr : &found->second;
  }

  // That of what an earlier stage stored; or else the present one, which the plan then depends on.
  DType own_dtype(ArrayOf array, const Contents& contents) {
    if (contents.last_stored != none) return trace_.program.types[contents.last_stored].dtype;
    const View* coming = foreseen(*array.get()->buffer());
    const DType dtype = coming ? coming->dtype : array.get()->dtype();
    trace_.guards.push_back({stage().backward, place_of(array), dtype});
    return dtype;
  }

  AxisOrder order_of(const SyncedArray& buffer, const Shape& shape) const {
    const View* coming = foreseen(buffer);
    if (!coming) return buffer.order(shape);
    const std::optional<Layout> layout = coming->Layout::reshaped(shape);
    return layout && layout->is_dense() ? layout->order() : iota(shape.ndim());
  }

  bool is_steady(ArrayOf array, const Contents& contents) const {
    const SyncedArray& buffer = *array.get()->buffer();
    return !buffer.exposed_to_writes() && buffer.written_at() <= steady_since_ &&
           contents.last_stored == none && !contents.written_by_host;
  }

  // A quantised model's weights are loaded as they are, for the passes to find.
  bool holds_levels(ArrayOf array, const Contents& contents) const {
    return !trace_.program.device && !array.get()->buffer()->holds_nothing() && is_steady(array, contents) &&
           may_be_levels({array.slot.shape(), array.get()->dtype()});
  }

  Value read(ArrayOf array, Contents& contents, DType dtype) {
    for (const Value& value : contents.loaded) {
      if (value.dtype() == dtype) return value;
    }
    const SyncedArray& buffer = *array.get()->buffer();
    const Shape& shape = array.slot.shape();
    const int id = trace_.program.add_value({shape, dtype});
    const bool steady = is_steady(array, contents);
    stage().loads.push_back(
        {id, {shape, dtype}, place_of(array), order_of(buffer, shape), contents.last_stored, steady});
    contents.was_read = true;
    touched_.push_back(number_of(*array.get()));
    return contents.loaded.emplace_back(recorder_.value(id));
  }

  void change(ArrayOf array, Write::Kind kind, const Value& value, DType dtype) {
    Contents& contents = contents_of(*array.get());
    contents.pending = kind;
    contents.value = value;
    contents.dtype = dtype;
    contents.place = place_of(array);
    touched_.push_back(number_of(*array.get()));
  }

  // Masks, targets and frozen features: large saved values whose functions are no part of the backward pass,
  // so that its schedule leaves them in their arrays. A plan in bfloat16 drops them too. Gives their slots in
  // that schedule.
  static std::vector<int> saved_without_gradient(const Schedule& forward, const Schedule& backward) {
    if (inference_precision() != Precision::bfloat16) return {};
    int differentiable = 0;
    for (int task = 0; task < forward.size(); ++task) {
      if (forward.node(task).target().device) return {};
      differentiable += forward.node(task).wanted_gradients().contains(true);
    }
    if (differentiable != backward.size()) return {};  // another backward pass may need them
    std::unordered_map<const SyncedArray*, int> slots;
    for (int task = 0; task < backward.size(); ++task) {
      for (int i = 0; i < backward.node(task).input_count(); ++i) {
        const Pattern::SlotUse& input = backward.input(task, i);
        if (input.slot != none && input.grad_slot == none)
          slots[backward.array({input.slot})->buffer().get()] = input.slot;
      }
    }
    std::vector<int> saved;
    for (const Place place : forward.pattern().saved) {
      const auto found = slots.find(forward.array(place)->buffer().get());
      if (found != slots.end() && forward.array(place)->shape().count() >= least_rounded_elements)
        saved.push_back(found->second);
    }
    return saved;
  }

  void choose_deferred(const Schedule& forward, const Schedule& backward) {
    std::unordered_map<const SyncedArray*, int> dropped;
    for (const Place place : backward.pattern().drops) {
      if (!place.grad) dropped[backward.array(place)->buffer().get()] = place.slot;
    }
    for (const int slot : saved_without_gradient(forward, backward))
      dropped.emplace(backward.array({slot})->buffer().get(), slot);
    // A host's op reads and writes real arrays.
    for (int task = 0; task < forward.size(); ++task) {
      if (!forward.node(task).opaque()) continue;
      for_each_operand(forward, task, [&](const NdArray& array) { dropped.erase(array.buffer().get()); });
    }
    for (const Place place : forward.pattern().saved) {
      const auto found = dropped.find(forward.array(place)->buffer().get());
      if (found != dropped.end()) trace_.deferred.push_back({place.slot, found->second, none});
    }
  }

  static void for_each_operand(const Schedule& schedule, int task, FunctionRef<void(const NdArray&)> visit) {
    for (int i = 0; i < schedule.node(task).input_count() + schedule.node(task).output_count(); ++i) {
      const Pattern::SlotUse& operand = schedule.input(task, i);
      if (operand.slot != none) visit(*schedule.array({operand.slot}));
      if (operand.grad_slot != none) visit(*schedule.array({operand.grad_slot, true}));
    }
  }

  void trace_pass(const Schedule& schedule) {
    if (schedule.pattern().has_windows) give_up("one of its arrays is a narrowed part of another");
    schedule_ = &schedule;
    const bool backward = schedule.pattern().backward;
    for (const Place place : schedule.pattern().drops) contents_of(*schedule.array(place)).is_private = true;
    for (const Deferred& array : trace_.deferred) {
      if (!backward) contents_of(*schedule.array({array.forward_slot})).is_private = true;
    }
    begin_stage();
    first_stage_ = recorder_.model.stage;
    for (int task = 0; task < schedule.size(); ++task) {
      traced_node_ = &schedule.node(task);
      trace_task(task);
      traced_node_ = nullptr;
      for (const Place place : schedule.drops_after(task)) {
        change({schedule.slot(place.slot), place.grad}, Write::Kind::clear, {}, DType::float32);
      }
    }
    backward ? drop_deferred() : defer();
    end_stage();
  }

  void trace_task(int task) {
    const CgFunction& node = schedule_->node(task);
    if (node.op()->kind() == Op::Kind::value_shaped && !stage().backward)
      give_up("the shape of a result depends on values");
    if (node.opaque()) return call_out(task);
    if (!node.is_alias()) run_on(node.target());
    recorder_.model.owner = owner_name(*schedule_, task);
    recorder_.model.recompute = !stage().backward && schedule_->output(task, 0).recompute;
    blaming(recorder_.model.owner,
            [&] { stage().backward ? backward_task(*schedule_, task, *this) : forward_node(node, *this); });
  }

  // A plan has one arena, so all its steps run in one place.
  void run_on(Target target) {
    if (std::exchange(has_target_, true) && trace_.program.device != target.device)
      give_up("its functions are on several devices");
    trace_.program.device = target.device;
    recorder_.model.half = target.half;
  }

  void call_out(int task) {
    for_each_operand(*schedule_, task, [&](const NdArray& array) {
      contents_of(array).is_private = false;
      touched_.push_back(number_of(array));
    });
    end_stage();
    for_each_operand(*schedule_, task,
                     [&](const NdArray& array) { contents_of(array).written_by_host = true; });
    stage().opaque_task = task;
    begin_stage();
  }

  // The values stay known, for the backward pass.
  void defer() {
    for (Deferred& array : trace_.deferred) {
      const Contents& contents = contents_of(*schedule_->array({array.forward_slot}));
      if (contents.pending != Write::Kind::store)
        give_up("a value that the backward pass reads is not computed by the forward pass");
      array.value = StepRecorder::id(contents.value);
      stage().writes.push_back(
          {Write::Kind::defer, {array.forward_slot}, none, contents.dtype, !contents.was_read});
    }
  }

  // Those that the schedule has not dropped. None may outlast the run.
  void drop_deferred() {
    for (const Deferred& array : trace_.deferred) {
      const ArrayOf deferred{schedule_->slot(array.backward_slot), false};
      if (contents_of(*deferred.get()).pending == Write::Kind::store)
        change(deferred, Write::Kind::clear, {}, DType::float32);
    }
  }

  void begin_stage() {
    recorder_.model.stage = static_cast<int>(trace_.program.stages.size());
    trace_.program.stages.push_back({.backward = schedule_->pattern().backward});
  }

  // Anything may happen to the arrays after this, so all that they show is written out and forgotten.
  void end_stage() {
    for (const int number : touched_) {
      Contents& contents = buffers_[number];
      contents.loaded.clear();
      const bool cleared = contents.pending == Write::Kind::clear;
      if (!contents.pending || (contents.is_private && !cleared)) continue;
      const int value = StepRecorder::id(contents.value);
      const bool replaced = contents.pending == Write::Kind::store && !contents.was_read &&
                            recorder_.model.stage == first_stage_ &&
                            schedule_->array(contents.place)->buffer()->aliases == 1;
      stage().writes.push_back(
          {*contents.pending, contents.place, value, contents.dtype, cleared || replaced});
      contents.last_stored = contents.pending == Write::Kind::store ? value : none;
      contents.pending.reset();
      contents.value = {};
    }
    touched_.clear();
  }

  Moment steady_since_;
  const Foreseen& foreseen_;
  Trace trace_;
  StepRecorder recorder_{trace_.program, trace_.program.steps};
  const Schedule* schedule_ = nullptr;
  CgFunction* traced_node_ = nullptr;
  int first_stage_ = 0;
  bool has_target_ = false;
  PointerIndex numbers_;
  std::deque<Contents> buffers_;
  std::vector<int> touched_;
};

}  // namespace

std::optional<Trace> trace(const Schedule* forward, const Schedule* backward, Moment steady_since,
                           const Foreseen& foreseen) try {
  return Tracer(steady_since, foreseen).run(forward, backward);
} catch (const Obstacle&) {
  return std::nullopt;
}

std::optional<Obstacle> find_obstacle(const Schedule* forward, const Schedule* backward) try {
  const Foreseen nothing;
  Tracer(0, nothing).run(forward, backward);
  return std::nullopt;
} catch (const Obstacle& obstacle) {
  return obstacle;
}

}  // namespace nbla::exec::plan
