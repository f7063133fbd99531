#include "exec/plan/passes/sparse_gradients.hpp"

#include "core/sparse_rows.hpp"
#include "core/thread_pool.hpp"
#include "exec/plan/passes/passes.hpp"
#include "kernels/tiles.hpp"
#include "ops/lookup.hpp"
#include "schema/arithmetic.hpp"
#include "schema/gather.hpp"
#include "schema/shape.hpp"

namespace nbla::exec::plan {
namespace {

// A sum of Puts into one table. Its inputs are the rows and the index of each.
class SumByRow final : public KernelOp {
 public:
  SumByRow(int64_t table_rows, int64_t terms, SmallVector<bool, 4> strict)
      : table_rows_(table_rows), terms_(terms), strict_(std::move(strict)) {}

  const OpInfo& info() const override { return description; }
  Types infer(const Values& in) const override {
    return {{Shape{SparseRows::bytes(terms_, in[0].dim(2))}, DType::uint8}};
  }
  int64_t workspace(const Call&) const override { return (terms_ + 1) * (sizeof(Term) + sizeof(int64_t)); }

  void run(const Call& call) const override {
    const std::span<const Term> terms = sorted_terms(call);
    // Where the terms of each row start.
    int64_t* const starts = reinterpret_cast<int64_t*>(static_cast<Term*>(call.workspace) + terms_);
    int64_t count = 0;
    for (int64_t i = 0; i < std::ssize(terms); ++i) {
      if (i == 0 || terms[i].row != terms[i - 1].row) starts[count++] = i;
    }
    starts[count] = std::ssize(terms);

    const int64_t width = call.in[0].shape[2];
    const SparseRows sums = SparseRows::start(call.out[0].base, count, width);
    const auto accumulate = kernels::tile_kernels().accumulate;
    parallel_for(count, 3 * width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* const sum = sums.values() + row * width;
        sums.numbers()[row] = terms[starts[row]].row;
        std::fill_n(sum, width, 0.0f);
        for (int64_t i = starts[row]; i < starts[row + 1]; ++i)
          accumulate(kernels::Reduction::sum, terms[i].values, sum, width);
      }
    });
  }

  static constexpr InputInfo inputs[] = {{.name = "operands", .role = Role::any, .variadic = true}};
  static constexpr OpInfo description{
      .class_name = "SumByRow", .function_name = "sum_by_row", .inputs = inputs, .internal = true};

 private:
  struct Term {
    int64_t row, order;
    const float* values;

    bool operator<(const Term& other) const {
      return row != other.row ? row < other.row : order < other.order;
    }
  };

  std::span<const Term> sorted_terms(const Call& call) const {
    Term* const terms = static_cast<Term*>(call.workspace);
    int64_t count = 0;
    for (int put = 0; put < strict_.size(); ++put) {
      const View& x = call.in[2 * put];
      const Lookup lookup({1, table_rows_, x.shape[2]}, call.in[2 * put + 1], strict_[put]);
      for (int64_t i = 0; i < lookup.count; ++i) {
        const int64_t row = lookup.index[i];
        NBLA_REQUIRE(lookup.has(row) || !lookup.strict, Lookup::bad_row, lookup.rows - 1, row);
        if (!lookup.has(row)) continue;
        terms[count] = {row, count, x.data() + i * lookup.inner};
        ++count;
      }
    }
    std::sort(terms, terms + count);
    return {terms, terms + count};
  }

  int64_t table_rows_, terms_;
  SmallVector<bool, 4> strict_;
};

using Puts = std::vector<const Step*>;

// The Puts of whole rows into zeros that a value is the sum of. None if it is anything else.
Puts summed_puts(const Program& program, const Uses& uses, int sum) {
  Puts puts;
  for (std::vector<int> open{sum}; !open.empty();) {
    const int value = open.back();
    open.pop_back();
    const Step* step = uses.producer(value);
    if ((value != sum && !uses.only_reader(value)) || program.types[value].dtype != DType::float32 ||
        program.shape(value).count() != program.shape(sum).count()) {
      return {};
    }
    if (match<schema::Reshape>(step) || match<schema::Add2>(step)) {
      for (int i = step->inputs.size() - 1; i >= 0; --i) open.push_back(step->inputs[i]);
      continue;
    }
    const auto* put = match<schema::Put>(step);
    if (!put || !put->add || (step->inputs.size() > 2 && step->inputs[2] != none)) return {};
    const Shape& table = program.shape(value);
    if (table[0] != 1 || program.shape(step->inputs[1])[2] != 1) return {};
    if (!puts.empty() && table != program.shape(puts[0]->outputs[0])) return {};
    puts.push_back(step);
  }
  return puts;
}

int64_t term_count(const Program& program, const Puts& puts) {
  int64_t terms = 0;
  for (const Step* put : puts) terms += program.shape(put->inputs[0])[1];
  return terms;
}

bool pays(const Shape& table, int64_t terms) {
  // Sorting a term takes about as long as clearing and reading so many floats.
  constexpr int64_t floats_per_term = 128, least_floats = 1 << 14;
  return 2 * terms <= table[1] && table.count() >= least_floats + floats_per_term * terms;
}

// Values that are added to gradients, and have no other use.
std::vector<bool> final_gradients(const Program& program, const Uses& uses) {
  std::vector<bool> added(program.types.size());
  for (const bool adds : {true, false}) {
    for (const Stage& stage : program.stages) {
      for (const Write& write : stage.writes) {
        if (write.value != none && adds == (write.kind == Write::Kind::add && write.dtype == DType::float32))
          added[write.value] = adds && uses.readers(write.value).empty();
      }
    }
  }
  return added;
}

}  // namespace

bool makes_sparse_rows(const Op& op) { return &op.info() == &SumByRow::description; }

void keep_gradients_sparse(Program& program) {
  if (!has_step<schema::Put>(program)) return;
  const Uses uses(program);
  const std::vector<bool> is_final = final_gradients(program, uses);
  Rewriter rewriter(program);
  for (const Step& step : program.steps) {
    const Puts puts = is_final[step.outputs[0]] ? summed_puts(program, uses, step.outputs[0]) : Puts();
    const int64_t terms = term_count(program, puts);
    if (puts.empty() || !pays(program.shape(puts[0]->outputs[0]), terms)) {
      rewriter.keep(step);
      continue;
    }
    Values inputs;
    SmallVector<bool, 4> strict;
    for (const Step* put : puts) {
      inputs.push_back(rewriter.value(put->inputs[0]));
      inputs.push_back(rewriter.value(put->inputs[1]));
      strict.push_back(match<schema::Put>(put)->strict);
    }
    rewriter.stand_in_for(step);
    const OpPtr op = std::make_shared<SumByRow>(match<schema::Put>(puts[0])->rows, terms, strict);
    rewriter.replace(step.outputs[0], emit_all(op, inputs)[0]);
  }
  rewriter.finish();
}

}  // namespace nbla::exec::plan
