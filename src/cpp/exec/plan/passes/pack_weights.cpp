#include <list>
#include <set>

#include "core/host.hpp"
#include "exec/plan/derived.hpp"
#include "exec/plan/passes/level_products.hpp"
#include "exec/plan/passes/levels.hpp"
#include "exec/plan/passes/passes.hpp"
#include "exec/plan/passes/products.hpp"
#include "kernels/gemm_weights.hpp"
#include "ops/matmul.hpp"
#include "schema/gather.hpp"
#include "schema/matmul.hpp"
#include "schema/narrowing.hpp"

namespace nbla::exec::plan {
namespace {

constexpr InputInfo packing_inputs[] = {{.name = "weight"}};
constexpr OpInfo packing_info{
    .class_name = "PackWeights", .function_name = "pack_weights", .inputs = packing_inputs, .internal = true};

// Packs a matrix in 16 bits if that loses nothing. So the result may be half as large as the plan has it, and
// only a derivation can make it. Its input may have any strides.
class PackMatrixCompactly final : public ValueShapedOp {
 public:
  const OpInfo& info() const override { return packing_info; }
  Tensors compute(const Tensors& in) const override {
    const Tensor weights = in[0].is_dense() ? in[0] : in[0].contiguous();
    const kernels::Gemm product{1, weights.shape[1], weights.shape[0], {}, matrix_strides(weights), 0};
    const KernelScope scope(weights.shape.count(), KernelScope::may_stop_it);
    const kernels::WeightFormat format = kernels::least_weight_format(product, weights.data());
    const Tensor packed =
        Tensor::empty(Layout::dense({kernels::packed_weight_floats(product, format)}), DType::float32);
    kernels::pack_weight_matrix(product, weights.data(), format, packed.data());
    return {packed};
  }
};

class PackWeights final : public PackingOp {
 public:
  PackWeights(OpPtr product, const Shape& data, const Shape& weights, const Shape& result)
      : product_(std::move(product)) {
    call_.in = {{Layout::dense(data), DType::float32, nullptr},
                {Layout::dense(weights), DType::float32, nullptr}};
    call_.out = {{Layout::dense(result), DType::float32, nullptr}};
  }

  int64_t floats() const { return inner().packed_floats(call_); }

  bool packs_a_matrix() const {
    return product_->as<schema::MatMul>() && call_.in[weights_input].shape.ndim() == 2;
  }

  // The shape of the data counts only as far as it changes the format.
  void add_to(Fingerprint& fingerprint) const override {
    const OpInfo& product = product_->info();
    Arguments arguments = product_->arguments();
    for (size_t i = 0; i < product.arguments.size(); ++i) {
      if (product.arguments[i].name == std::string_view("shape")) arguments[i] = IntList();  // of the result
    }
    fingerprint.add(reinterpret_cast<intptr_t>(&product));
    fingerprint.add(arguments);
    fingerprint.add(Arguments{inner().packed_format(call_), static_cast<int64_t>(active_isa())});
  }

  const OpInfo& info() const override { return packing_info; }
  Types infer(const Values&) const override { return {{{floats()}}}; }
  void arrange(Arrangement& arrangement) const override {
    const Types types{{call_.out[0].shape}};
    Arrangement own({&call_.in[0], &arrangement.input(0)}, types);
    inner().arrange(own);
    if (!own.conversion(weights_input)) arrangement.accept_any(0);
  }
  void run(const Call& call) const override {
    Call whole = call_;
    whole.in[weights_input] = call.in[0];
    inner().pack(whole, call.out[0].data());
  }

 private:
  const ProductOp& inner() const { return static_cast<const ProductOp&>(*product_); }

  OpPtr product_;
  Call call_;
};

// Products that can use the same packed weights.
struct Family {
  const Step* first;
  OpPtr product;
  int members = 0;
  Value packed = {};
};

class Packer {
 public:
  explicit Packer(Program& program) : program_(program) {}

  void run() {
    const std::vector<bool> steady = steady_values(program_);
    std::unordered_map<const Step*, Family*> families;
    for (const Step& step : program_.steps) {
      if (const auto op = finished_product(step); op && can_pack(step, *op))
        ++(families[&step] = &family_of(step, *op))->members;
    }
    if (families.empty()) return;
    Rewriter rewriter(program_);
    for (const Step& step : program_.steps) {
      const auto found = families.find(&step);
      if (found == families.end() || (found->second->members == 1 && !steady[step.inputs[weights_input]])) {
        rewriter.keep(step);
      } else {
        use_packed(step, *found->second, rewriter);
      }
    }
    rewriter.finish();
  }

 private:
  // Whether a batch of products is taken as one depends on layouts, which are not known yet.
  bool can_pack(const Step& step, const FinishedProduct& op) const {
    const Shape &data = program_.shape(step.inputs[0]), &result = program_.shape(step.outputs[0]);
    const bool batched = static_cast<const ProductOp&>(*op.product()).channel_axis(result.ndim()) != 1;
    return !batched && data.count() > 0 && result.count() > 0;
  }

  Family& family_of(const Step& step, const FinishedProduct& op) {
    auto& candidates = by_weights_[step.inputs[weights_input]];
    for (Family& family : candidates) {
      if (family.first->stage == step.stage &&
          program_.shape(family.first->inputs[0]) == program_.shape(step.inputs[0]) &&
          &family.product->info() == &op.product()->info() &&
          family.product->arguments() == op.product()->arguments()) {
        return family;
      }
    }
    return candidates.emplace_back(Family{&step, op.product()});
  }

  void use_packed(const Step& step, Family& family, Rewriter& rewriter) {
    rewriter.stand_in_for(step);
    Values inputs;
    for (const int input : step.inputs) inputs.push_back(rewriter.value(input));
    if (!family.packed) {
      const auto pack = std::make_shared<PackWeights>(
          family.product, inputs[0].shape(), inputs[weights_input].shape(), program_.shape(step.outputs[0]));
      if (pack->floats() == 0) return rewriter.keep(step);
      family.packed = emit_all(pack, {inputs[weights_input]})[0];
    }
    FinishedProduct::Finish finish = finished_product(step)->finish();
    finish.packed_from = std::exchange(inputs[weights_input], family.packed).shape();
    rewriter.replace(step.outputs[0],
                     emit_all(std::make_shared<FinishedProduct>(family.product, finish), inputs)[0]);
  }

  Program& program_;
  std::unordered_map<int, std::list<Family>> by_weights_;
};

std::string fingerprint_of(const Derivation& derivation, const Program& program) {
  Fingerprint fingerprint;
  std::unordered_map<int, int64_t> numbers{{none, 0}};  // in the order in which they are met
  const auto add_value = [&](int value) {
    const auto [entry, is_new] = numbers.try_emplace(value, numbers.size());
    fingerprint.add(entry->second);
    if (!is_new) return;
    fingerprint.add(program.types[value]);
    if (derivation.constants.contains(value)) fingerprint.add(derivation.constants.at(value));
  };
  for (const Load& source : derivation.sources) add_value(source.value);
  for (const Step& step : derivation.steps) {
    if (const auto* packing = dynamic_cast<const PackingOp*>(step.op.get())) {
      packing->add_to(fingerprint);
    } else if (step.op->argument_struct()) {
      fingerprint.add(*step.op);
    } else {
      return {};
    }
    std::ranges::for_each(step.inputs, add_value);
    std::ranges::for_each(step.outputs, add_value);
  }
  add_value(derivation.result);
  return fingerprint.bytes();
}

std::shared_ptr<Derivation> derivation_of(int result, const Program& program, const Uses& uses,
                                          const std::unordered_map<int, Load>& loads) {
  auto derivation = std::make_shared<Derivation>(Derivation{{}, {}, {}, result});
  std::set<const Step*> steps;  // by address, which is their order
  std::set<int> seen{none, result};
  for (std::vector<int> open{result}; !open.empty();) {
    const int value = open.back();
    open.pop_back();
    if (const Step* step = uses.producer(value)) {
      steps.insert(step);
      std::ranges::copy_if(step->inputs, std::back_inserter(open),
                           [&](int input) { return seen.insert(input).second; });
    } else if (program.constants.contains(value)) {
      derivation->constants[value] = program.constants.at(value);
    } else {
      derivation->sources.push_back(loads.at(value));
    }
  }
  for (const Step* step : steps) derivation->steps.push_back(*step);
  derivation->fingerprint = fingerprint_of(*derivation, program);
  OpPtr& last = derivation->steps.back().op;
  if (const auto* packing = dynamic_cast<const PackWeights*>(last.get());
      packing && packing->packs_a_matrix())
    last = std::make_shared<PackMatrixCompactly>();
  if (OpPtr compact = compact_level_packing(last)) last = std::move(compact);
  return derivation;
}

// Whether a step rounds or widens a whole array of weights. The rows of a lookup are widened at each run.
bool converts_weights(const Step* step, const Uses& uses) {
  if (match<schema::DequantizeGroups>(step) || match<schema::FromBfloat16>(step))
    return !match<schema::Take>(uses.producer(step->inputs[0]));
  return match<schema::GroupScales>(step) || match<schema::GroupLevels>(step) ||
         match<schema::ToBfloat16>(step);
}

// The operands for which `is_wanted` holds become loads with a derivation, if they are computed from steady
// arrays.
void hoist(Program& program, auto is_wanted) {
  const std::vector<bool> steady = steady_values(program);
  const Uses uses(program);
  std::unordered_map<int, Load> loads;
  for (const Load& load : program.stages[0].loads) loads.emplace(load.value, load);
  std::unordered_map<int, int> hoisted;
  // Backwards, so that the steps of a derivation still have their own operands.
  for (auto step = program.steps.rbegin(); step != program.steps.rend(); ++step) {
    for (int operand = 0; operand < step->inputs.size(); ++operand) {
      int& value = step->inputs[operand];
      if (value == none || !steady[value] || !uses.producer(value) || !is_wanted(*step, operand, uses))
        continue;
      const auto [entry, is_new] = hoisted.try_emplace(value);
      if (is_new) {
        entry->second = program.add_value(TensorType(program.types[value]));
        program.stages[0].loads.push_back({.value = entry->second,
                                           .type = program.types[value],
                                           .order = iota(program.shape(value).ndim()),
                                           .derivation = derivation_of(value, program, uses, loads)});
      }
      value = entry->second;
    }
  }
}

bool is_computed_weight_or_bias(const Step& step, int operand, const Uses& uses) {
  return (operand == weights_input || operand == bias_input) &&
         !is_view(*uses.producer(step.inputs[operand])) && multiplies_by_weights(step);
}

}  // namespace

void pack_weights(Program& program) {
  Packer(program).run();
  hoist(program, is_computed_weight_or_bias);
  if (!has_step<schema::DequantizeGroups>(program) && !has_step<schema::FromBfloat16>(program) &&
      !reads_bytes(program))
    return;
  remove_dead_code(program);
  hoist(program, [&](const Step& step, int operand, const Uses& uses) {
    const Step* const producer = uses.producer(step.inputs[operand]);
    return converts_weights(producer, uses) || dequantizes_array(program, uses, *producer);
  });
}

}  // namespace nbla::exec::plan
