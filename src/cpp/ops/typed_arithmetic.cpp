// Arithmetic in a named dtype. The loops are plain, and know three types: int64, uint64 and double. A
// narrower dtype is widened before and narrowed after, which for integers gives the same bits.
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "core/copy.hpp"
#include "core/integers.hpp"
#include "ops/base/tape.hpp"
#include "ops/typed.hpp"
#include "schema/accumulation.hpp"
#include "schema/extremes.hpp"
#include "schema/matmul.hpp"
#include "schema/typed.hpp"

namespace nbla::ops {
namespace {

DType widened_dtype(DType dtype) {
  return is_floating(dtype) ? DType::float64 : dtype == DType::uint64 ? dtype : DType::int64;
}

// Calls f(T{}) with the C++ type of a widened dtype.
template <class F>
void visit_wide(DType dtype, F f) {
  dtype == DType::float64 ? f(double{}) : dtype == DType::uint64 ? f(uint64_t{}) : f(int64_t{});
}

// The type in which T wraps around, where signed overflow would be undefined.
template <class T>
using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    NBLA_REQUIRE(b != 0, "an integer was divided by zero");
    if (std::is_signed_v<T> && b == T(-1)) return static_cast<T>(-Ring<T>(a));  // the least one would trap
  }
  return a / b;
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    uint64_t result = 1, square = base;
    for (uint64_t bits = exponent; bits; bits >>= 1, square *= square) result *= bits & 1 ? square : 1;
    const bool is_fraction = std::cmp_less(exponent, 0) && base != 1 && base != T(-1);
    return is_fraction ? 0 : static_cast<T>(result);
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
using Combiner = T (*)(T, T);

template <class T>
Combiner<T> combiner(const std::string& function) {
  static const std::map<std::string, Combiner<T>> table = [] {
    std::map<std::string, Combiner<T>> all{
        {"Assign", [](T, T b) -> T { return b; }},
        {"Add2", [](T a, T b) -> T { return Ring<T>(a) + Ring<T>(b); }},
        {"Sub2", [](T a, T b) -> T { return Ring<T>(a) - Ring<T>(b); }},
        {"Mul2", [](T a, T b) -> T { return Ring<T>(a) * Ring<T>(b); }},
        {"Div2", quotient<T>},
        {"Pow2", power<T>},
        {"Maximum2", [](T a, T b) -> T { return a > b || a != a ? a : b; }},
        {"Minimum2", [](T a, T b) -> T { return a < b || a != a ? a : b; }},
        {"Equal", [](T a, T b) -> T { return a == b; }},
        {"Less", [](T a, T b) -> T { return a < b; }},
        {"LessEqual", [](T a, T b) -> T { return a <= b; }},
    };
    if constexpr (std::is_integral_v<T>) {
      all["BitAnd"] = [](T a, T b) -> T { return a & b; };
      all["BitOr"] = [](T a, T b) -> T { return a | b; };
      all["BitXor"] = [](T a, T b) -> T { return a ^ b; };
      // A negative shift counts as a very long one.
      all["ShiftLeft"] = [](T a, T b) -> T { return Ring<T>(b) < 64 ? Ring<T>(a) << b : 0; };
      all["ShiftRight"] = [](T a, T b) -> T { return Ring<T>(b) < 64 ? a >> b : a >> 63 >> 1; };
    }
    return all;
  }();
  const auto found = table.find(function);
  NBLA_REQUIRE(found != table.end(), "{} takes integers", function);
  return found->second;
}

// The float32 op of that name, whose arguments are all flags that stay off.
Values apply_named(const std::string& name, const Values& in) {
  const OpInfo& info = find_op(name);
  return emit_all(make_op(info, Arguments(info.arguments.size(), Argument(false))), in);
}

// Makes dense arrays of a wide type of a call's operands, in its workspace. It copies only where it must.
class Staging {
 public:
  // Enough for each input in two dtypes, the second of them broadcast if need be, and for the output.
  static int64_t bytes(const Call& call, bool broadcasts) {
    int64_t total = padded(call.out[0].shape);
    for (const View& x : call.in) total += padded(x.shape) + padded(broadcasts ? call.out[0].shape : x.shape);
    return total;
  }

  explicit Staging(const Call& call) : free_(static_cast<char*>(call.workspace)) {}

  // x, converted to `dtype`, widened and broadcast.
  template <class T>
  const T* read(View x, DType dtype, const Shape& shape) {
    if (x.dtype != dtype) x = converted(x, dtype);
    if (x.shape != shape) x = x.with(x.broadcast_to(shape));
    if (dtype != widened_dtype(dtype) || !x.is_contiguous()) x = converted(x, widened_dtype(dtype));
    return x.data<T>();
  }
  template <class T>
  const T* read(const View& x, DType dtype) {
    return read<T>(x, dtype, x.shape);
  }

  // Calls fill(T* y), for the wide type T of `dtype`, and converts y to the dtype of `result`.
  template <class Fill>
  void write(const View& result, DType dtype, Fill fill) {
    const DType wide = widened_dtype(dtype);
    const View y = result.dtype == wide ? result : take(result.shape, wide);
    visit_wide(wide, [&]<class T>(T) { fill(y.data<T>()); });
    if (result.dtype != wide) copy(y, result);
  }

 private:
  static int64_t padded(const Shape& shape) { return round_up(shape.count() * size_of(DType::float64), 64); }

  View take(const Shape& shape, DType dtype) {
    return {Layout::dense(shape), dtype, std::exchange(free_, free_ + padded(shape))};
  }
  View converted(const View& x, DType dtype) {
    const View y = take(x.shape, dtype);
    copy(x, y);
    return y;
  }

  char* free_;
};

template <class Args, bool broadcasts = false>
struct Staged : Kernel<Args> {
  int64_t workspace(const Call& call) const override { return Staging::bytes(call, broadcasts); }
};

Shape common_shape(const Values& in) {
  ShapeBuilder shapes;
  const Builder::Scope scope(shapes);
  Values operands;
  for (const Value& x : in) operands.push_back(placeholder(x.type()));
  return broadcast_together(operands)[0].shape();
}

// A kernel that has the gradient of its float32 twin, or none if its result is not a float.
template <class Args, bool broadcasts = false>
struct Twinned : Staged<Args, broadcasts> {
  virtual Values twin(const Values& in) const = 0;

  bool gives_floats(const GradQuery& query) const { return is_floating(this->infer(query.inputs)[0].dtype); }
  Reads grad_reads(const GradQuery& query) const override {
    return gives_floats(query) ? reads_through([&](const Values& in) { return twin(in); }, query) : Reads{};
  }
  void grad(Grad& g) const override {
    if (gives_floats(g)) differentiate_through([&](const Values& in) { return twin(in); }, g);
  }
};

}  // namespace

struct TypedSelect : Twinned<schema::TypedSelect, true> {
  Types infer(const Values& in) const override { return {{common_shape(in), dtype_named(dtype)}}; }
  void run(const Call& call) const override {
    const View& result = call.out[0];
    Staging staging(call);
    staging.write(result, result.dtype, [&]<class T>(T* y) {
      const int64_t* condition = staging.read<int64_t>(call.in[0], DType::boolean, result.shape);
      const T* a = staging.read<T>(call.in[1], result.dtype, result.shape);
      const T* b = staging.read<T>(call.in[2], result.dtype, result.shape);
      for (int64_t i = 0, count = result.shape.count(); i < count; ++i) y[i] = condition[i] ? a[i] : b[i];
    });
  }
  Values twin(const Values& in) const override { return {select(Truth{in[0]}, in[1], in[2])}; }
};
NBLA_DEFINE_OP(TypedSelect)

struct TypedUnary : Twinned<schema::TypedUnary> {
  Types infer(const Values& in) const override { return {{in[0].shape(), DType::float64}}; }
  void run(const Call& call) const override {
    static const std::map<std::string, double (*)(double)> table{
        {"Abs", std::fabs},    {"ACos", std::acos},   {"ACosh", std::acosh}, {"ASin", std::asin},
        {"ASinh", std::asinh}, {"ATan", std::atan},   {"ATanh", std::atanh}, {"Ceil", std::ceil},
        {"Cos", std::cos},     {"Cosh", std::cosh},   {"Erf", std::erf},     {"Exp", std::exp},
        {"Expm1", std::expm1}, {"Floor", std::floor}, {"Log", std::log},     {"Log1p", std::log1p},
        {"Rint", std::rint},   {"Sin", std::sin},     {"Sinh", std::sinh},   {"Sqrt", std::sqrt},
        {"Tan", std::tan},     {"Tanh", std::tanh}};
    const auto apply = table.at(function);
    const double* x = Staging(call).read<double>(call.in[0], DType::float64);
    double* y = call.out[0].data<double>();
    parallel_for(call.out[0].shape.count(), 32, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) y[i] = apply(x[i]);
    });
  }
  Values twin(const Values& in) const override { return apply_named(function, in); }
};
NBLA_DEFINE_OP(TypedUnary)

struct TypedBinary : Twinned<schema::TypedBinary, true> {
  Types infer(const Values& in) const override {
    const DType operands = dtype_named(dtype);
    visit_wide(widened_dtype(operands), [&]<class T>(T) { combiner<T>(function); });
    const bool compares = function == "Equal" || function.starts_with("Less");
    return {{common_shape(in), compares ? DType::boolean : operands}};
  }
  void run(const Call& call) const override {
    const View& result = call.out[0];
    const DType operands = dtype_named(dtype);
    Staging staging(call);
    staging.write(result, operands, [&]<class T>(T* y) {
      const T* a = staging.read<T>(call.in[0], operands, result.shape);
      const T* b = staging.read<T>(call.in[1], operands, result.shape);
      const Combiner<T> combine = combiner<T>(function);
      parallel_for(result.shape.count(), 16, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) y[i] = combine(a[i], b[i]);
      });
    });
  }
  Values twin(const Values& in) const override { return apply_named(function, in); }
};
NBLA_DEFINE_OP(TypedBinary)

struct TypedReduce : Twinned<schema::TypedReduce> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(x.ndim() == 3 && x[1] > 0, "x must have shape (outer, n, inner) with n > 0, got {}", x);
    NBLA_REQUIRE(!running || function == "Add2" || function == "Mul2", "{} has no running form", function);
    return {{running ? x : x.with_dim(1, 1), dtype_named(dtype)}};
  }
  void run(const Call& call) const override {
    const View& result = call.out[0];
    const int64_t n = call.in[0].shape[1], inner = result.shape[2], step = running ? inner : 0;
    Staging staging(call);
    staging.write(result, result.dtype, [&]<class T>(T* y) {
      const T* x = staging.read<T>(call.in[0], result.dtype);
      const Combiner<T> combine = combiner<T>(function);
      parallel_for(result.shape[0], 8 * n * inner, [&](int64_t begin, int64_t end) {
        for (int64_t matrix = begin; matrix < end; ++matrix) {
          const T* row = x + matrix * n * inner;
          T* total = y + matrix * result.shape[1] * inner;
          std::copy_n(row, inner, total);
          for (int64_t i = 1; i < n; ++i, total += step) {
            for (int64_t j = 0; j < inner; ++j) total[step + j] = combine(total[j], row[i * inner + j]);
          }
        }
      });
    });
  }
  Values twin(const Values& in) const override {
    if (function == "Add2") return {running ? emit(schema::CumSum{.axis = 1}, in[0]) : sum(in[0], {1})};
    if (function != "Mul2") return {emit(schema::ExtremeOver{{1}, function == "Maximum2"}, in[0])};
    return {running ? emit(schema::CumProd{.axis = 1}, in[0]) : emit(schema::ProductOver{{1}}, in[0])};
  }
};
NBLA_DEFINE_OP(TypedReduce)

struct TypedMatMul : Twinned<schema::TypedMatMul> {
  Types infer(const Values& in) const override {
    const Shape &a = in[0].shape(), &b = in[1].shape();
    NBLA_REQUIRE(a.ndim() == 3 && b.ndim() == 3 && a[0] == b[0] && a[2] == b[1],
                 "a and b must have shapes (batch, m, k) and (batch, k, n), got {} and {}", a, b);
    return {{a.with_dim(2, b[2]), dtype_named(dtype)}};
  }
  void run(const Call& call) const override {
    const View& result = call.out[0];
    const int64_t m = result.shape[1], k = call.in[0].shape[2], n = result.shape[2];
    Staging staging(call);
    staging.write(result, result.dtype, [&]<class T>(T* y) {
      const T* a = staging.read<T>(call.in[0], result.dtype);
      const T* b = staging.read<T>(call.in[1], result.dtype);
      parallel_for(result.shape[0] * m, 2 * (k + 1) * n, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          Ring<T>* sums = reinterpret_cast<Ring<T>*>(y + row * n);
          std::fill_n(sums, n, 0);
          for (int64_t i = 0; i < k; ++i) {
            const Ring<T> factor = a[row * k + i];
            const T* terms = b + (row / m * k + i) * n;
            for (int64_t j = 0; j < n; ++j) sums[j] += factor * Ring<T>(terms[j]);
          }
        }
      });
    });
  }
  Values twin(const Values& in) const override { return {emit(schema::MatMul{}, in[0], in[1])}; }
};
NBLA_DEFINE_OP(TypedMatMul)

struct TypedArgSort : Staged<schema::TypedArgSort> {
  Types infer(const Values& in) const override {
    NBLA_REQUIRE(in[0].ndim() >= 1, "x must have an axis to sort along");
    dtype_named(dtype);
    return {{in[0].shape(), DType::int64}};
  }
  void run(const Call& call) const override {
    const Shape& shape = call.out[0].shape;
    const int64_t size = shape.dim(-1);
    visit_wide(widened_dtype(dtype_named(dtype)), [&]<class T>(T) {
      const T* x = Staging(call).read<T>(call.in[0], dtype_named(dtype));
      const auto below = [](T a, T b) { return a < b || (a == a && b != b); };
      parallel_for(shape.count() / size, 64 * size, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const T* keys = x + row * size;
          int64_t* order = call.out[0].data<int64_t>() + row * size;
          std::iota(order, order + size, 0);
          std::sort(order, order + size, [&](int64_t i, int64_t j) {
            const bool rises = below(keys[i], keys[j]), falls = below(keys[j], keys[i]);
            return rises || falls ? descending == falls : i < j;
          });
        }
      });
    });
  }
};
NBLA_DEFINE_OP(TypedArgSort)

struct TypedScatter : Staged<schema::TypedScatter> {
  Types infer(const Values& in) const override {
    const Shape &base = in[0].shape(), &positions = in[1].shape(), &updates = in[2].shape();
    NBLA_REQUIRE(base.ndim() == 2 && positions.ndim() == 1 && updates == base.with_dim(0, positions[0]),
                 "base, positions and updates must have shapes (rows, inner), (count) and (count, inner), "
                 "got {}, {} and {}",
                 base, positions, updates);
    return {{base, dtype_named(dtype)}};
  }
  void run(const Call& call) const override {
    const View& result = call.out[0];
    const int64_t rows = result.shape[0], inner = result.shape[1];
    Staging staging(call);
    staging.write(result, result.dtype, [&]<class T>(T* y) {
      const T* base = staging.read<T>(call.in[0], result.dtype);
      const T* updates = staging.read<T>(call.in[2], result.dtype);
      const Combiner<T> combine = combiner<T>(function);
      std::copy_n(base, rows * inner, y);
      for (int64_t i = 0; i < call.in[1].shape[0]; ++i) {
        const int64_t row = call.in[1].data<int64_t>()[i];
        NBLA_REQUIRE(row >= 0 && row < rows, "positions must be from 0 to {}, got {}", rows - 1, row);
        for (int64_t j = 0; j < inner; ++j)
          y[row * inner + j] = combine(y[row * inner + j], updates[i * inner + j]);
      }
    });
  }
  void grad(Grad&) const override {
    NBLA_REQUIRE(!is_floating(dtype_named(dtype)), "a scatter by {} in {} has no gradient", function, dtype);
  }
};
NBLA_DEFINE_OP(TypedScatter)

}  // namespace nbla::ops
