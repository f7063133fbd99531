// Einstein's notation, as views, sums and matrix products of two operands at a time.
#include <array>
#include <cmath>

#include "ops/base/chain.hpp"
#include "ops/base/expressions.hpp"
#include "schema/linear_algebra.hpp"
#include "schema/matmul.hpp"

namespace nbla::ops {
namespace {

// An axis is labelled by its letter's code. Those that "..." stands for count down from below 'A'.
using Labels = IntList;
constexpr int label_count = 128;
constexpr int max_operands = 64;
static_assert(Shape::max_rank < 'A');

template <class Keep>
Labels those_of(const Labels& labels, const Keep& keep) {
  Labels result;
  std::ranges::copy_if(labels, std::back_inserter(result), keep);
  return result;
}

Labels joined(Labels first, const Labels& second) {
  first.append(second);
  return first;
}

int label_position(int64_t label, const Labels& labels) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

// The subscripts of one array: letters, with perhaps one "..." among them.
struct Subscripts {
  explicit Subscripts(std::string_view text) {
    NBLA_REQUIRE(text.size() <= Shape::max_rank + 3, "equation gives an array more than {} axes",
                 Shape::max_rank);
    for (size_t i = 0; i < text.size(); ++i) {
      if (!dots && text.substr(i, 3) == "...") {
        dots = letters.size();
        i += 2;
        continue;
      }
      const char c = text[i];
      NBLA_REQUIRE((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'),
                   "subscripts must be letters, with at most one '...', got '{}'", text);
      letters.push_back(c);
    }
  }

  Labels labels(int unnamed) const {
    Labels result = letters;
    for (int label = 0; label < unnamed && dots; ++label) result.insert(*dots, label);
    return result;
  }

  Labels letters;
  std::optional<int> dots;
};

struct LabelledValue {
  Value value;
  Labels labels;

  // The value with its axes in the order of `wanted`, and size 1 for those that it lacks.
  Value arranged(const Labels& wanted) const {
    IntList axes;
    Shape shape;
    for (const int64_t label : wanted) {
      if (labels.contains(label)) axes.push_back(label_position(label, labels));
      shape.push_back(labels.contains(label) ? value.dim(axes.back()) : 1);
    }
    return reshape(transpose(value, axes), shape);
  }

  // Flattened, a square has its diagonal at every (n + 1)th place.
  void take_diagonals() {
    for (int second = 1; second < labels.size(); ++second) {
      const int first = label_position(labels[second], labels);
      if (first == second) continue;
      const int64_t n = value.dim(first);
      const Value square = move_axis(move_axis(value, second, -1), first, -1);
      const Value flat = reshape(square, square.shape().slice(0, square.ndim() - 2) + IntList{n * n});
      value = move_axis(slice(flat, flat.ndim() - 1, 0, n, n + 1), -1, first);
      labels.erase(second--);
    }
  }
};

class Contraction {
 public:
  Contraction(std::string equation, const Values& inputs) {
    NBLA_REQUIRE(inputs.size() <= max_operands, "expected at most {} inputs, got {}", max_operands,
                 inputs.size());
    std::erase(equation, ' ');
    const size_t arrow = equation.find("->");
    std::string_view terms = std::string_view(equation).substr(0, arrow);
    const int64_t count = std::ranges::count(terms, ',') + 1;
    NBLA_REQUIRE(count == inputs.size(), "equation '{}' has {} operands, got {} inputs", equation, count,
                 inputs.size());
    sizes_.fill(1);
    for (const Value& input : inputs) {
      const size_t length = std::min(terms.find(','), terms.size());
      add_operand(input, terms.substr(0, length));
      terms.remove_prefix(std::min(length + 1, terms.size()));
    }
    arrow == std::string::npos ? imply_result() : name_result(equation.substr(arrow + 2));
  }

  Value compute() {
    for (LabelledValue& operand : operands_) simplify(operand);
    uses_.fill(0);
    for (const LabelledValue& operand : operands_) count_uses(operand.labels, 1);
    count_uses(result_, 1);
    for (LabelledValue& operand : operands_) sum_unshared(operand);
    while (operands_.size() > 1) contract_cheapest_pair();
    return operands_[0].arranged(result_);
  }

 private:
  void add_operand(const Value& x, std::string_view text) {
    const Subscripts subscripts(text);
    const int unnamed = x.ndim() - subscripts.letters.size();
    NBLA_REQUIRE(subscripts.dots ? unnamed >= 0 : unnamed == 0,
                 "subscripts '{}' do not fit x[{}] of shape {}", text, operands_.size(), x.shape());
    most_unnamed_ = std::max(most_unnamed_, unnamed);
    const Labels labels = subscripts.labels(unnamed);
    for (int axis = 0; axis < x.ndim(); ++axis) {
      int64_t& size = sizes_[labels[axis]];
      const bool square = x.dim(axis) == x.dim(label_position(labels[axis], labels));
      NBLA_REQUIRE(square && (x.dim(axis) == size || x.dim(axis) == 1 || size == 1),
                   "axis {} of x[{}] {}, with subscripts '{}', must have size {} like the others of its name",
                   axis, operands_.size(), x.shape(), text, size);
      if (x.dim(axis) != 1) size = x.dim(axis);
    }
    count_uses(labels, 1);
    operands_.push_back({x, labels});
  }

  void imply_result() {
    result_ = Subscripts("...").labels(most_unnamed_);
    for (int label = 'A'; label <= 'z'; ++label) {
      if (uses_[label] == 1) result_.push_back(label);
    }
  }

  void name_result(std::string_view text) {
    result_ = Subscripts(text).labels(most_unnamed_);
    for (const int64_t label : result_) {
      NBLA_REQUIRE(uses_[label] > 0 && std::ranges::count(result_, label) == 1,
                   "the result's subscripts must come from the inputs and not repeat, got '{}'", text);
    }
  }

  void count_uses(const Labels& labels, int change) {
    for (const int64_t label : labels) uses_[label] += change;
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int64_t label : labels) shape.push_back(sizes_[label]);
    shape.validate();
    return shape;
  }

  // Axes of size 1 are dropped, which is all there is to broadcasting.
  void simplify(LabelledValue& x) const {
    x.take_diagonals();
    x.labels =
        those_of(x.labels, [&](int64_t label) { return x.value.dim(label_position(label, x.labels)) != 1; });
    x.value = reshape(x.value, shape_of(x.labels));
  }

  void sum_unshared(LabelledValue& x) const {
    const IntList axes =
        those_of(iota(x.labels.size()), [&](int64_t axis) { return uses_[x.labels[axis]] == 1; });
    x.labels = those_of(x.labels, [&](int64_t label) { return uses_[label] > 1; });
    x.value = reshape(sum(x.value, axes), shape_of(x.labels));
  }

  // The roles of the axes in a product of two operands.
  struct Roles {
    Labels batch, rows, inner, columns;

    Labels result() const { return joined(joined(batch, rows), columns); }
  };

  Roles roles_in(const Labels& a, const Labels& b) const {
    Roles roles;
    for (const int64_t label : a)
      (!b.contains(label) ? roles.rows : uses_[label] > 2 ? roles.batch : roles.inner).push_back(label);
    roles.columns = those_of(b, [&](int64_t label) { return !a.contains(label); });
    return roles;
  }

  double count_of(const Labels& labels) const {
    double count = 1;
    for (const int64_t label : labels) count *= static_cast<double>(sizes_[label]);
    return count;
  }

  // Greedily: the pair whose product adds the least to what is held.
  void contract_cheapest_pair() {
    size_t first = 0, second = 1;
    double least = INFINITY;
    for (size_t j = 1; j < operands_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const Labels &a = operands_[i].labels, &b = operands_[j].labels;
        const double growth = count_of(roles_in(a, b).result()) - count_of(a) - count_of(b);
        if (growth < least) std::tie(least, first, second) = std::tuple(growth, i, j);
      }
    }
    const LabelledValue product = multiply(operands_[first], operands_[second]);
    count_uses(joined(operands_[first].labels, operands_[second].labels), -1);
    count_uses(product.labels, 1);
    operands_[first] = product;
    operands_.erase(operands_.begin() + second);
  }

  LabelledValue multiply(const LabelledValue& a, const LabelledValue& b) const {
    const Roles roles = roles_in(a.labels, b.labels);
    const Labels labels = roles.result();
    if (roles.inner.empty() || labels == roles.batch) {  // nothing that a matrix product could reuse
      const Labels all = joined(labels, roles.inner);
      const Value left = a.arranged(all), right = b.arranged(all);
      const IntList axes = those_of(iota(all.size()), [&](int64_t axis) { return axis >= labels.size(); });
      return {reshape(in_one_pass([&] { return Values{sum(left * right, axes)}; })[0], shape_of(labels)),
              labels};
    }
    const auto matrices = [&](const LabelledValue& x, const Labels& down, const Labels& across) {
      return reshape(x.arranged(joined(joined(roles.batch, down), across)),
                     shape_of(roles.batch) + IntList{shape_of(down).count(), shape_of(across).count()});
    };
    const Value left = matrices(a, roles.rows, roles.inner), right = matrices(b, roles.inner, roles.columns);
    return {reshape(emit(schema::MatMul{}, left, right), shape_of(labels)), labels};
  }

  std::vector<LabelledValue> operands_;
  Labels result_;
  int most_unnamed_ = 0;
  std::array<int64_t, label_count> sizes_;
  std::array<int, label_count> uses_{};  // by the operands and, once the work has begun, by the result
};

}  // namespace

struct Einsum : Composite<schema::Einsum> {
  Values expand(const Values& in) const override { return {Contraction(equation, in).compute()}; }
};
NBLA_DEFINE_OP(Einsum)

}  // namespace nbla::ops
