// Conversions, and the ops that move elements, as graph nodes that keep a dtype.
#include "core/copy.hpp"
#include "ops/typed.hpp"
#include "schema/gather.hpp"
#include "schema/shape.hpp"
#include "schema/typed.hpp"

namespace nbla::ops {

DType dtype_named(std::string_view name) {
  for (int i = 0; i < dtype_count; ++i) {
    if (to_text(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  NBLA_FAIL("dtype must be the name of a dtype, such as int64, got '{}'", std::string(name));
}

Values broadcast_together(Values operands) {
  Shape shape = operands[0].shape();
  for (const Value& x : operands) {
    const Shape earlier = shape;
    NBLA_REQUIRE(broadcast_into(shape, x.shape()), "the inputs' shapes {} and {} do not broadcast", earlier,
                 x.shape());
  }
  for (Value& x : operands) x = broadcast(x, shape);
  return operands;
}

namespace {

// To the nearest number whose lower 16 bits are zero, halves to even.
float round_to_bfloat16(float x) {
  const uint32_t bits = std::bit_cast<uint32_t>(x);
  return x != x ? x : std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

}  // namespace

struct TypedCast : Kernel<schema::TypedCast> {
  DType result() const { return dtype == "bfloat16" ? DType::float32 : dtype_named(dtype); }

  Types infer(const Values& in) const override { return {{in[0].shape(), result()}}; }
  void arrange(Arrangement& a) const override {
    a.accept_any(0);
    a.produce(0, a.input(0).order());
  }
  void run(const Call& call) const override {
    const View& y = call.out[0];
    copy(call.in[0], y);
    if (dtype == "bfloat16")
      std::transform(y.data(), y.data() + y.shape.count(), y.data(), round_to_bfloat16);
  }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    if (is_floating(result())) g.add(0, g.dy());
  }
};
NBLA_DEFINE_OP(TypedCast)

struct TypedReinterpret : Kernel<schema::TypedReinterpret> {
  Types infer(const Values& in) const override {
    const DType result = dtype_named(to);
    NBLA_REQUIRE(size_of(dtype_named(dtype)) == size_of(result) && result != DType::boolean,
                 "{} cannot be read as {}", dtype, to);
    return {{in[0].shape(), result}};
  }
  void run(const Call& call) const override {
    View y = call.out[0];
    y.dtype = dtype_named(dtype);
    copy(call.in[0], y);
  }
};
NBLA_DEFINE_OP(TypedReinterpret)

struct TypedTranspose : Composite<schema::TypedTranspose> {
  Values expand(const Values& in) const override {
    return {emit(schema::Transpose{axes}, cast(in[0], dtype_named(dtype)))};
  }
};
NBLA_DEFINE_OP(TypedTranspose)

struct TypedBroadcast : Composite<schema::TypedBroadcast> {
  Values expand(const Values& in) const override {
    return {emit(schema::Broadcast{shape}, cast(in[0], dtype_named(dtype)))};
  }
};
NBLA_DEFINE_OP(TypedBroadcast)

struct TypedSlice : Composite<schema::TypedSlice> {
  Values expand(const Values& in) const override {
    return {emit(schema::Slice{start, stop, step}, cast(in[0], dtype_named(dtype)))};
  }
};
NBLA_DEFINE_OP(TypedSlice)

struct TypedConcatenate : Composite<schema::TypedConcatenate> {
  Values expand(const Values& in) const override {
    Values parts;
    for (const Value& x : in) parts.push_back(cast(x, dtype_named(dtype)));
    return emit_all(schema::Concatenate{axis}, parts);
  }
};
NBLA_DEFINE_OP(TypedConcatenate)

struct TypedGather : Composite<schema::TypedGather> {
  Values expand(const Values& in) const override {
    return {emit(schema::Gather{axis, batch_dims}, cast(in[0], dtype_named(dtype)), in[1])};
  }
};
NBLA_DEFINE_OP(TypedGather)

}  // namespace nbla::ops
