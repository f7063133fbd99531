#include "exec/plan/passes/passes.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/wide.hpp"
#include "schema/padding.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::exec::plan {
namespace {

size_t mixed(size_t hash, size_t value) { return (hash ^ value) * 0x9e3779b97f4a7c15u + (hash >> 29); }

// What makes two steps the same. Steps of different stages never are: sharing would keep a result for long.
struct Identity {
  const OpInfo* info;
  Ids inputs;
  Arguments arguments;
  int stage;

  bool operator==(const Identity&) const = default;
};

struct IdentityHash {
  size_t operator()(const Identity& step) const {
    size_t hash = mixed(reinterpret_cast<size_t>(step.info), step.stage);
    for (const int input : step.inputs) hash = mixed(hash, input);
    for (const Argument& argument : step.arguments) {
      if (const auto* list = std::get_if<IntList>(&argument)) {
        for (const int64_t item : *list) hash = mixed(hash, item);
      }
      if (const auto* number = std::get_if<double>(&argument))
        hash = mixed(hash, std::bit_cast<size_t>(*number));
      if (const auto* number = std::get_if<int64_t>(&argument)) hash = mixed(hash, *number);
    }
    return hash;
  }
};

void merge_equal_steps(Program& program) {
  const Uses uses(program);
  Rewriter rewriter(program);
  std::unordered_map<Identity, const Step*, IdentityHash> seen;
  std::vector<bool> merged(program.types.size());
  for (const Step& step : program.steps) {
    // A step can have a twin only if its inputs have other readers.
    const auto is_shared = [&](int input) {
      return input == none || uses.readers(input).size() > 1 || merged[rewriter.current(input)];
    };
    if (!step.op->argument_struct() || !std::ranges::all_of(step.inputs, is_shared)) {
      rewriter.keep(step);
      continue;
    }
    Identity identity{&step.op->info(), step.inputs, step.op->arguments(), step.stage};
    for (int& input : identity.inputs) input = rewriter.current(input);
    const auto [first, is_new] = seen.try_emplace(std::move(identity), &step);
    if (is_new) rewriter.keep(step);
    for (int i = 0; i < step.outputs.size(); ++i) {
      rewriter.replace(step.outputs[i], first->second->outputs[i]);
      merged[first->second->outputs[i]] = true;
    }
  }
  rewriter.finish();
}

// A reshape or transposition, as one step from the first value that is not itself such a view.
struct Source {
  int value = none;
  IntList axes;  // empty for a reshape
};

// Whether a view changes something, and has the arguments that `reshape` or `transpose` would give it.
bool is_as_emitted(const Program& program, const Step& view, const IntList& axes) {
  const auto* reshaping = match<schema::Reshape>(&view);
  if (!reshaping) return match<schema::Transpose>(&view)->axes == axes && !std::ranges::is_sorted(axes);
  const Shape& shape = program.shape(view.outputs[0]);
  return !reshaping->inplace && Shape(reshaping->shape) == shape && program.shape(view.inputs[0]) != shape;
}

void merge_views(Program& program) {
  Rewriter rewriter(program);
  std::unordered_map<int, Source> sources;
  for (const Step& step : program.steps) {
    const auto* transposition = match<schema::Transpose>(&step);
    if (match<schema::Identity>(&step)) {
      rewriter.replace(step.outputs[0], step.inputs[0]);
      continue;
    }
    if (!transposition && !match<schema::Reshape>(&step)) {
      rewriter.keep(step);
      continue;
    }
    Source source{rewriter.current(step.inputs[0]), {}};
    const Shape shape = program.shape(step.outputs[0]);
    for (int i = 0; transposition && i < shape.ndim(); ++i)
      source.axes.push_back(shape.axis(transposition->axes[i]));
    const auto earlier = sources.find(source.value);
    if (earlier != sources.end() && earlier->second.axes.empty() == source.axes.empty()) {
      source = {earlier->second.value, Shape(earlier->second.axes).permuted(source.axes)};
    } else if (is_as_emitted(program, step, source.axes)) {
      rewriter.keep(step);
      sources[step.outputs[0]] = source;
      continue;
    }
    rewriter.stand_in_for(step);
    const Value x = rewriter.value(source.value);
    const Value view = source.axes.empty() ? reshape(x, shape) : transpose(x, source.axes);
    rewriter.replace(step.outputs[0], view);
    if (StepRecorder::id(view) != source.value) sources[StepRecorder::id(view)] = source;
  }
  rewriter.finish();
}

bool converts_wide_to_float32(const Program& program, const Step& step) {
  return match<schema::Cast>(&step) && is_wide(program.types[step.inputs[0]].dtype) &&
         program.types[step.outputs[0]].dtype == DType::float32;
}

// Whether a step gives the same in float32 if its wide inputs are converted first, which is no more work.
bool commutes_with_rounding(const Program& program, const Step& step) {
  const TensorType& result = program.types[step.outputs[0]];
  const auto is_alike = [&](int input) { return program.types[input].dtype == result.dtype; };
  if (!is_wide(result.dtype)) return false;
  if (match<schema::Cast>(&step))
    return result.dtype == DType::float64 && size_of(program.types[step.inputs[0]].dtype) <= 4;
  if (match<schema::TypedSelect>(&step)) {
    return program.types[step.inputs[0]].dtype == DType::float32 && is_alike(step.inputs[1]) &&
           is_alike(step.inputs[2]);
  }
  if (match<schema::Concatenate>(&step) || match<schema::Extend>(&step)) return true;
  return is_view(step) && result.shape.count() >= program.shape(step.inputs[0]).count();
}

// Wide values that are moved and then converted to float32 are converted first, so that a float32 network
// gets the same steps whatever dtype it is fed. The wide steps die unless something else reads them.
void convert_early(Program& program) {
  std::vector<bool> is_wanted(program.types.size());  // in float32
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    if (converts_wide_to_float32(program, *step) ||
        (is_wanted[step->outputs[0]] && commutes_with_rounding(program, *step))) {
      for (const int input : step->inputs) is_wanted[input] = true;
    }
  }
  if (std::ranges::find(is_wanted, true) == is_wanted.end()) return;
  Rewriter rewriter(program);
  std::unordered_map<int, Value> twins;  // in float32, of wide values
  for (const Step& step : program.steps) {
    if (converts_wide_to_float32(program, step) && twins.contains(step.inputs[0])) {
      rewriter.replace(step.outputs[0], twins[step.inputs[0]]);
      continue;
    }
    rewriter.keep(step);
    if (!is_wanted[step.outputs[0]] || !commutes_with_rounding(program, step)) continue;
    rewriter.stand_in_for(step);
    Values in;
    for (const int input : step.inputs)
      in.push_back(twins.contains(input) ? twins[input] : cast(rewriter.value(input), DType::float32));
    twins[step.outputs[0]] = match<schema::Cast>(&step)          ? in[0]
                             : match<schema::TypedSelect>(&step) ? select(Truth{in[0]}, in[1], in[2])
                                                                 : emit_all(step.op, in)[0];
  }
  rewriter.finish();
}

}  // namespace

void simplify(Program& program) {
  convert_early(program);
  remove_dead_code(program);
  merge_views(program);
  merge_equal_steps(program);
}

}  // namespace nbla::exec::plan
