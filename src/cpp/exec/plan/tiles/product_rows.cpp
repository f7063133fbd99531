// Matrix products and pointwise convolutions, by rows of their data.
#include "exec/plan/tiles/product_operands.hpp"
#include "kernels/tiles.hpp"
#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "schema/convolution.hpp"
#include "schema/matmul.hpp"

namespace nbla::exec::plan {
namespace {

using kernels::ConvPass;
using kernels::Gemm;

// Narrower results are far better served by dot products.
constexpr int64_t least_columns = 4;
// A tile adds up the whole depth in one go, which loses accuracy beyond this.
constexpr int64_t most_depth = 2048;

// For a core that does 32 multiply-adds in a cycle. Starting and ending costs as much as a few more rows.
double product_cycles(int64_t rows, int64_t weights) {
  constexpr int64_t extra_rows = 4;
  return static_cast<double>(rows + extra_rows) * static_cast<double>(weights) / 32;
}

RowOperand matrix_rows(int64_t rows, int64_t stride, int64_t columns) {
  constexpr int64_t element = sizeof(float);
  return {RowOperand::Kind::rows, rows, stride * element, columns * element};
}

class ProductRows final : public RowKernel {
 public:
  enum class Weights { plain, panels, any_format };

  ProductRows(const Call& call, ProductOperands product, const Gemm& gemm, Weights weights, const char* name)
      : product_(std::move(product)), gemm_(gemm), weights_(weights) {
    rows = gemm.m;
    operands = product_.describe(call, matrix_rows(rows, gemm.a.row, gemm.k), rows);
    if (weights != Weights::panels) prepared_bytes = resident_bytes({});
    prefetching_work = call.out[0].shape.count() * static_cast<double>(gemm.k);
    algorithm = name;
  }

  double cycles(Range work) const override { return product_cycles(work.size(), gemm_.n * gemm_.k); }
  int64_t resident_bytes(Range) const override { return kernels::gemm_packed_floats(gemm_) * sizeof(float); }

  const float* prepare(const OperandMemory& memory, float* room) const override {
    const float* const given = memory.floats(ProductOperands::weights);
    if (weights_ == Weights::panels) return given;
    if (weights_ == Weights::any_format) return kernels::float_panels_of(gemm_, given, room);
    kernels::gemm_pack(gemm_, given, room);
    return room;
  }
  void run(const TileWork& work) const override {
    Gemm tile = gemm_;
    tile.m = work.rows.size();
    const OperandMemory& memory = work.operands;
    kernels::multiply_tile_rows(tile, memory.floats(0), work.prepared, memory.floats(product_.result),
                                product_.epilogue_for(memory), work.upcoming);
  }

 private:
  ProductOperands product_;
  Gemm gemm_;
  Weights weights_;
};

// a^T b, whose rows are those of a and b. These are the first two inputs, in either order.
class SummedProductRows final : public WeightGradientRows {
 public:
  SummedProductRows(const Call& call, const Gemm& gemm, int a, const char* name) : gemm_(gemm), a_(a) {
    rows = gemm.k;
    operands.resize(call.in.size());
    operands[a] = matrix_rows(rows, gemm.a.column, gemm.m);
    operands[1 - a] = matrix_rows(rows, gemm.b.row, gemm.n);
    operands.push_back({RowOperand::Kind::sum});
    ignores_cuts = false;
    sum_bytes = gemm.m * gemm.n * sizeof(float);
    prefetching_work = gemm.m * gemm.n * static_cast<double>(rows);
    algorithm = name;
  }

  double cycles(Range work) const override { return product_cycles(work.size(), gemm_.m * gemm_.n); }

  void run(const TileWork& work) const override {
    Gemm tile = gemm_;
    tile.k = work.rows.size();
    kernels::multiply_tile_depth(tile, work.operands.floats(a_), work.operands.floats(1 - a_),
                                 sums_of_task(work), work.adds, work.upcoming);
  }

 private:
  Gemm gemm_;
  int a_;
};

RowKernelPtr pointwise_by_rows(const KernelCall& call, const ConvCall& convolution) {
  const auto& [conv, choice] = convolution;
  const int64_t pixels = call.call.in[0].shape.count() / call.call.in[0].shape[1];
  const int64_t in = conv.in_channels, out = conv.out_channels;
  const bool is_transposed = choice.pass == ConvPass::data_gradient;
  if ((choice.pass == ConvPass::forward ? out : in) < least_columns) return nullptr;
  if (choice.pass == ConvPass::weight_gradient)
    return std::make_shared<SummedProductRows>(call.call, Gemm{out, in, pixels, {1, out}, {in, 1}, in}, 1,
                                               choice.name);
  const Gemm gemm = is_transposed ? Gemm{pixels, in, out, {out, 1}, {in, 1}, in}
                                  : Gemm{pixels, out, in, {in, 1}, {1, in}, out};
  if (gemm.k > most_depth) return nullptr;
  const ProductOperands product = *ProductOperands::of(call);
  const auto weights = product.is_packed ? ProductRows::Weights::panels : ProductRows::Weights::plain;
  return std::make_shared<ProductRows>(call.call, product, gemm, weights, choice.name);
}

}  // namespace

std::optional<ProductOperands> ProductOperands::of(const KernelCall& call) {
  const int result = call.inputs.size();
  if (dynamic_cast<const ProductOp*>(call.op.get()))
    return ProductOperands{call.op, call.op, call.call.in[weights].shape, false, call.call.has(bias),
                           {},      result};
  const auto* finished = dynamic_cast<const FinishedProduct*>(call.op.get());
  if (!finished || finished->finish().precision != Precision::float32) return std::nullopt;
  const std::optional<Shape>& packed_from = finished->finish().packed_from;
  return ProductOperands{call.op,
                         finished->product(),
                         packed_from.value_or(call.call.in[weights].shape),
                         packed_from.has_value(),
                         true,
                         finished->epilogue_for({}, bias, addend),
                         result};
}

SmallVector<RowOperand, 8> ProductOperands::describe(const Call& call, const RowOperand& data,
                                                     int64_t rows) const {
  SmallVector<RowOperand, 8> operands(result + 1);
  operands[0] = data;
  operands[result] = RowOperand::dense(call.out[0], rows);
  if (call.has(addend)) operands[addend] = operands[result];
  return operands;
}

kernels::Epilogue ProductOperands::epilogue_for(const OperandMemory& memory) const {
  kernels::Epilogue bound = epilogue;
  if (bias < result) bound.bias = memory.floats(bias);
  if (addend < result) bound.addend = memory.floats(addend);
  return bound;
}

std::optional<ConvCall> as_convolution(const KernelCall& call) {
  const auto chosen = [](const kernels::Conv& conv, ConvPass pass) {
    return ConvCall{conv, kernels::choose_conv_algorithm(conv, pass)};
  };
  const Shape& out = call.call.out[0].shape;
  if (const auto* args = call.op->as<schema::ConvWeightGradient>())
    return chosen(describe_conv(*args, call.call.in[0].shape, out, call.call.in[1].shape),
                  ConvPass::weight_gradient);
  const std::optional<ProductOperands> product = ProductOperands::of(call);
  if (!product) return std::nullopt;
  const Shape& in = call.call.in[0].shape;
  if (const auto* args = product->product->as<schema::ConvForward>())
    return chosen(describe_conv(*args, in, product->weights_shape, out), ConvPass::forward);
  if (const auto* args = product->product->as<schema::ConvDataGradient>())
    return chosen(describe_conv(*args, out, product->weights_shape, in), ConvPass::data_gradient);
  return std::nullopt;
}

void WeightGradientRows::add_up(const OperandMemory& memory, char* sums, int64_t tasks) const {
  kernels::combine_partials(kernels::Reduction::sum, reinterpret_cast<float*>(sums), tasks,
                            sum_bytes / sizeof(float), memory.floats(operands.size() - 1));
}

RowKernelPtr product_by_rows(const KernelCall& call) {
  if (const std::optional<ConvCall> convolution = as_convolution(call))
    return convolution->choice.is_pointwise ? pointwise_by_rows(call, *convolution) : nullptr;
  const std::optional<ProductOperands> product = ProductOperands::of(call);
  if (!product || !product->product->as<schema::MatMul>()) return nullptr;
  Call unpacked = call.call;
  if (product->is_packed)
    unpacked.in[ProductOperands::weights] =
        View(Layout::dense(product->weights_shape), DType::float32, nullptr);
  const Products products(unpacked);
  Gemm gemm = products.gemm;
  gemm.batch = nullptr;
  if (!products.batch.empty() || gemm.n < least_columns || gemm.k == 0) return nullptr;
  if (gemm.a.column == 1 && gemm.a.row >= gemm.k && gemm.k <= most_depth) {
    const auto weights = product->is_packed ? ProductRows::Weights::any_format : ProductRows::Weights::plain;
    return std::make_shared<ProductRows>(call.call, *product, gemm, weights, "gemm_prepacked");
  }
  const bool sums_over_rows =
      gemm.a.row == 1 && gemm.a.column >= gemm.m && gemm.b.column == 1 && gemm.b.row >= gemm.n;
  if (!sums_over_rows || product->has_epilogue) return nullptr;
  return std::make_shared<SummedProductRows>(call.call, gemm, 0, "gemm_packing_split");
}

}  // namespace nbla::exec::plan
