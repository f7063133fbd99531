#include "ops/base/wide.hpp"

#include <cmath>
#include <unordered_map>

#include "core/pointer_index.hpp"
#include "ops/base/expressions.hpp"
#include "schema/control.hpp"
#include "schema/diagonal.hpp"
#include "schema/gather.hpp"
#include "schema/logic.hpp"
#include "schema/masking.hpp"
#include "schema/padding.hpp"
#include "schema/repetition.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::ops {
namespace {

constexpr unsigned first_input = 1, second_input = 2, third_input = 4, every_input = ~0u;

// A bit for each input that the op moves.
const auto& moved_inputs_by_op() {
  static const std::unordered_map<const OpInfo*, unsigned> table{
      {&schema::BoolFill::schema_info, first_input},
      {&schema::BoolGather::schema_info, first_input},
      {&schema::Broadcast::schema_info, first_input},
      {&schema::BroadcastTo::schema_info, second_input},
      {&schema::Concatenate::schema_info, every_input},
      {&schema::Embed::schema_info, second_input},
      {&schema::Flip::schema_info, first_input},
      {&schema::Gather::schema_info, first_input},
      {&schema::GatherNd::schema_info, first_input},
      {&schema::Identity::schema_info, first_input},
      {&schema::MatrixDiag::schema_info, first_input},
      {&schema::MatrixDiagPart::schema_info, first_input},
      {&schema::Meshgrid::schema_info, every_input},
      {&schema::Pad::schema_info, first_input},
      {&schema::Reshape::schema_info, first_input},
      {&schema::ScatterNd::schema_info, first_input | third_input},
      {&schema::Shift::schema_info, first_input},
      {&schema::Slice::schema_info, first_input},
      {&schema::Split::schema_info, first_input},
      {&schema::Stack::schema_info, every_input},
      {&schema::Tile::schema_info, first_input},
      {&schema::Transpose::schema_info, first_input},
      {&schema::Trilu::schema_info, first_input},
      {&schema::Unlink::schema_info, first_input},
      {&schema::Where::schema_info, second_input | third_input}};
  return table;
}

unsigned moved_inputs(const Op& op) {
  const auto& table = moved_inputs_by_op();
  if (const auto* scatter = op.as<schema::ScatterNd>(); scatter && scatter->add) return 0;
  const auto found = table.find(&op.info());
  return found == table.end() ? 0 : found->second;
}

// A comparison in terms of a function of TypedBinary.
struct Comparison {
  const char* function;
  bool swapped = false, negated = false;
};

const auto& comparisons_by_op() {
  constexpr Comparison equal{"Equal"}, not_equal{"Equal", false, true};
  constexpr Comparison less{"Less"}, greater{"Less", true};
  constexpr Comparison less_equal{"LessEqual"}, greater_equal{"LessEqual", true};
  static const std::unordered_map<const OpInfo*, Comparison> table{
      {&schema::Equal::schema_info, equal},
      {&schema::EqualScalar::schema_info, equal},
      {&schema::NotEqual::schema_info, not_equal},
      {&schema::NotEqualScalar::schema_info, not_equal},
      {&schema::Less::schema_info, less},
      {&schema::LessScalar::schema_info, less},
      {&schema::Greater::schema_info, greater},
      {&schema::GreaterScalar::schema_info, greater},
      {&schema::LessEqual::schema_info, less_equal},
      {&schema::LessEqualScalar::schema_info, less_equal},
      {&schema::GreaterEqual::schema_info, greater_equal},
      {&schema::GreaterEqualScalar::schema_info, greater_equal}};
  return table;
}

const Comparison* comparison_of(const Op& op) {
  const auto& table = comparisons_by_op();
  const auto found = table.find(&op.info());
  return found == table.end() ? nullptr : &found->second;
}

// Eager mode asks this several times for each input of every op, and the answer is mostly no.
bool moves_or_compares(const OpInfo& info) {
  static const PointerIndex ops = [] {
    PointerIndex index;
    for (const auto& entry : moved_inputs_by_op()) index.insert(entry.first);
    for (const auto& entry : comparisons_by_op()) index.insert(entry.first);
    return index;
  }();
  return ops.find(&info) != PointerIndex::absent;
}

bool is_signed_integer(DType dtype) {
  return visit_dtype(dtype, []<class T>(T) { return std::is_integral_v<T> && std::is_signed_v<T>; });
}

bool holds(DType dtype, double number) {
  return visit_dtype(dtype, [&]<class T>(T) { return convert<double>(convert<T>(number)) == number; });
}

// A dtype for the values of both. Where there is none, float64 holds integers up to 2^53.
DType common_dtype(DType a, DType b) {
  if (a == b) return a;
  if (is_floating(a) || is_floating(b)) return DType::float64;
  if (a != DType::uint64 && b != DType::uint64) return DType::int64;
  return is_signed_integer(a) || is_signed_integer(b) ? DType::float64 : DType::uint64;
}

// A dtype for the elements of x and a number.
DType common_dtype(const Value& x, double number) {
  return holds(x.dtype(), number) ? x.dtype() : DType::float64;
}

Value combined(const char* function, const Value& a, const Value& b, DType dtype = DType::float64) {
  return emit(schema::TypedBinary{to_text(dtype), function}, a, b);
}

// Constants are float32, so any other number is put together: three of them hold the 53 bits of its mantissa.
Value exact_constant(double number, DType dtype) {
  if (std::isnan(number) || holds(DType::float32, number)) return cast(constant({}, number), dtype);
  const int exponent = std::ilogb(number);
  const double mantissa = std::scalbn(number, -exponent);
  const double high = static_cast<float>(mantissa), middle = static_cast<float>(mantissa - high);
  const Value total = combined("Add2", combined("Add2", high, middle), mantissa - high - middle);
  return cast(combined("Mul2", total, combined("Pow2", 2, exponent)), dtype);
}

Value compare(const Comparison& comparison, Value a, Value b) {
  if (comparison.swapped) std::swap(a, b);
  DType dtype = common_dtype(a.dtype(), b.dtype());
  const bool mixes_signs = dtype == DType::float64 && !is_floating(a.dtype()) && !is_floating(b.dtype());
  if (mixes_signs) dtype = DType::uint64;
  Value y = cast(combined(comparison.function, a, b, dtype), DType::float32);
  if (mixes_signs) {  // A negative number has wrapped around, but is below any unsigned one.
    const bool a_is_signed = is_signed_integer(a.dtype());
    const bool if_negative = a_is_signed && comparison.function != std::string_view("Equal");
    y = select((a_is_signed ? a : b) < 0, if_negative, y);
  }
  return comparison.negated ? 1 - y : y;
}

// Null where the comparison is one for float32.
Value emit_comparison(const Op& op, const Comparison& comparison, const Values& in) {
  if (in.size() == 1) {
    const double number = std::get<double>(op.arguments()[0]);
    // Rounding moves no large integer onto or past a small number.
    const bool is_small = std::abs(number) < 0x1p24 && holds(DType::float32, number);
    if (is_small && !is_floating(in[0].dtype())) return {};
    return compare(comparison, in[0], exact_constant(number, common_dtype(in[0], number)));
  }
  // Floats meet at the lesser precision, so that float64 data is still equal to its own float32 maximum.
  const DType a = in[0].dtype(), b = in[1].dtype();
  if (is_floating(a) && is_floating(b) && a != b) return {};
  return compare(comparison, in[0], in[1]);
}

Value emit_select(const Value& condition, const Value& a, const Value& b) {
  return emit(schema::TypedSelect{to_text(a.dtype())}, cast(condition, DType::float32), a, b);
}

Value emit_scatter(const schema::ScatterNd& args, const Value& data, const Value& indices, const Value& out) {
  const Shape shape = out ? out.shape() : Shape(args.shape);
  const int axes = indices.dim(0);
  const Value positions = emit(schema::Locate{shape.slice(0, axes), true}, indices);
  const int64_t count = positions.shape().count(), inner = shape.count(axes, shape.ndim());
  const Value base = reshape(out ? out : constant(shape, 0), {shape.count(0, axes), inner});
  const schema::TypedScatter assign{to_text(data.dtype()), "Assign"};
  return reshape(emit(assign, base, reshape(positions, {count}), reshape(data, {count, inner})), shape);
}

// Brings the inputs that the op mixes, and any number that it fills in, to one dtype.
void promote(const Op& op, Values& in) {
  if (op.as<schema::Meshgrid>()) return;  // each input has an output of its own
  std::optional<DType> dtype;
  for (int i = 0; i < in.size(); ++i) {
    if (in[i] && moves_input(op, i)) dtype = common_dtype(dtype.value_or(in[i].dtype()), in[i].dtype());
  }
  if (const auto* fill = op.as<schema::BoolFill>()) dtype = common_dtype(in[0], fill->value);
  if (const auto* pad = op.as<schema::Pad>(); pad && pad->mode == "constant")
    dtype = common_dtype(in[0], pad->constant_value);
  for (int i = 0; i < in.size(); ++i) {
    if (in[i] && moves_input(op, i)) in[i] = cast(in[i], *dtype);
  }
}

// The float32 op's own checks of shapes and arguments.
void check(const Op& op, const Values& in) {
  Values types;
  for (int i = 0; i < in.size(); ++i) {
    const DType dtype = op.info().input(i).role == Role::index ? DType::int64 : DType::float32;
    types.push_back(in[i] ? placeholder({in[i].shape(), dtype}) : Value());
  }
  checked_infer(op, types);
}

}  // namespace

bool moves_input(const Op& op, int input) { return moved_inputs(op) >> std::min(input, 31) & 1; }

bool converts_unless_wide(const Op& op, int input) {
  const OpInfo& info = op.info();
  return moves_or_compares(info) && !info.keeps_dtype && !op.shares_data() &&
         (moves_input(op, input) || comparison_of(op));
}

DType dtype_read(const Op& op, int input, DType held) {
  if (held == DType::float32) return held;
  return !is_wide(held) && converts_unless_wide(op, input) ? DType::float32 : held;
}

Values emit_function(const OpPtr& op, Values in) {
  bool has_wide_input = false;
  for (int i = 0; i < in.size(); ++i)
    has_wide_input |= in[i] && is_wide(in[i].dtype()) && converts_unless_wide(*op, i);
  if (!has_wide_input) return emit_all(op, std::move(in));

  if (!op->info().inputs.back().variadic) in.resize(op->info().inputs.size());
  check(*op, in);
  if (const Comparison* comparison = comparison_of(*op)) {
    const Value y = emit_comparison(*op, *comparison, in);
    return y ? Values{y} : emit_all(op, std::move(in));
  }
  const auto* scatter = op->as<schema::ScatterNd>();
  // An array that is assigned to in part does not become wide by that.
  if (scatter && in[2] && !is_wide(in[2].dtype())) return emit_all(op, std::move(in));
  promote(*op, in);
  if (scatter) return {emit_scatter(*scatter, in[0], in[1], in[2])};
  if (op->as<schema::Unlink>()) return {emit(schema::Identity{}, in[0])};
  if (const auto* fill = op->as<schema::BoolFill>())
    return {emit_select(in[1], exact_constant(fill->value, in[0].dtype()), in[0])};
  if (op->as<schema::Trilu>() || op->as<schema::MatrixDiag>()) {
    const Value kept = emit_all(op, {constant(in[0].shape(), 1)})[0];
    const Value x = op->as<schema::Trilu>() ? in[0] : reshape(in[0], in[0].shape() + IntList{1});
    return {emit_select(kept, x, exact_constant(0, x.dtype()))};
  }
  if (op->as<schema::Where>()) {
    const Shape leading = in[0].shape() + IntList(in[1].ndim() - in[0].ndim(), 1);
    return {emit_select(reshape(in[0], leading), in[1], in[2])};
  }
  return emit_all(op, std::move(in));
}

}  // namespace nbla::ops
