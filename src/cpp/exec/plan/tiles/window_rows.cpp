// Convolution and pooling, by rows of their images. A tile reads the rows under its windows.
#include "core/platform.hpp"
#include "core/thread_pool.hpp"
#include "exec/plan/tiles/product_operands.hpp"
#include "kernels/tiles.hpp"
#include "ops/pooling.hpp"
#include "schema/pooling.hpp"

namespace nbla::exec::plan {
namespace {

using kernels::bounded;
using kernels::ConvPass;
using kernels::WindowAxis;

// Cuts a Conv or a Pool along its outermost axis. The work has the rows of the target: the window's outputs
// or, transposed, its inputs.
template <class Geometry>
class WindowCut {
 public:
  WindowCut(const Geometry& whole, bool transposed) : whole_(whole), transposed_(transposed) {
    const auto is_absent = [](const WindowAxis& axis) { return axis.in == 1 && axis.out == 1; };
    while (index_ + 1 < kernels::window_rank && is_absent(whole.axes[index_])) ++index_;
  }

  const Geometry& whole() const { return whole_; }
  int64_t target_rows() const { return transposed_ ? axis().in : axis().out; }
  int64_t source_rows() const { return transposed_ ? axis().out : axis().in; }
  bool has_halo() const {
    return axis().pad != 0 || reach() > axis().stride || axis().in != axis().out * axis().stride;
  }

  // `outputs` is how many of the window's positions the kernel likes to take together.
  void describe(RowKernel& kernel, int64_t outputs = 1) const {
    kernel.samples = whole_.batch;
    kernel.rows = whole_.batch * target_rows();
    const int64_t step = transposed_ ? axis().stride : 1;
    for (const int64_t granule : {step, step * outputs * axis().dilation}) {
      if (target_rows() % granule == 0 && (granule == step || outputs > 1)) kernel.granule = granule;
    }
    // A tile whose windows see nothing but padding would have no source.
    if (axis().pad >= reach()) kernel.granule = target_rows();
  }
  RowOperand source(const View& view) const {
    RowOperand operand = RowOperand::dense(view, whole_.batch * source_rows());
    operand.has_halo = has_halo();
    return operand;
  }

  Range sources_of(Range work) const {
    const int64_t sample = work.begin / target_rows(), rows = source_rows();
    if (are_whole_samples(work)) return {sample * rows, work.end / target_rows() * rows};
    const int64_t first = work.begin % target_rows(), last = first + work.size() - 1;
    const int64_t stride = axis().stride, pad = axis().pad;
    Range wanted{first * stride - pad, last * stride - pad + reach()};
    if (transposed_) {
      const int64_t earliest = ceil_div(std::max<int64_t>(first + pad - reach() + 1, 0), stride);
      wanted = {std::min(earliest, (first + pad) / stride), (last + pad) / stride + 1};
    }
    const int64_t begin = bounded(wanted.begin, 0, rows - 1);
    return {sample * rows + begin, sample * rows + bounded(wanted.end, begin + 1, rows)};
  }

  // The same window, between some rows of the work and their sources.
  Geometry tile(Range work) const {
    Geometry tile = whole_;
    tile.batch = are_whole_samples(work) ? work.size() / target_rows() : 1;
    if (are_whole_samples(work)) return tile;
    const Range sources = sources_of(work), in = transposed_ ? work : sources,
                out = transposed_ ? sources : work;
    WindowAxis& cut = tile.axes[index_];
    cut.pad += in.begin % cut.in - out.begin % cut.out * cut.stride;
    cut.in = in.size();
    cut.out = out.size();
    return tile;
  }

 private:
  const WindowAxis& axis() const { return whole_.axes[index_]; }
  int64_t reach() const { return (axis().taps - 1) * axis().dilation + 1; }
  bool are_whole_samples(Range work) const {
    return work.begin % target_rows() == 0 && work.end % target_rows() == 0;
  }

  Geometry whole_;
  bool transposed_;
  int index_ = 0;
};

// The tiles of a convolution, in any of its passes.
class ConvTiles : public WindowCut<kernels::Conv> {
 public:
  explicit ConvTiles(const ConvCall& call)
      : WindowCut(call.conv, call.choice.pass == ConvPass::data_gradient), choice(call.choice) {}

  void describe(RowKernel& kernel) const {
    constexpr int64_t winograd_outputs = 4;
    WindowCut::describe(kernel, choice.sums_directly ? 1 : winograd_outputs);
    kernel.ignores_cuts = choice.sums_directly && choice.pass != ConvPass::weight_gradient;
    kernel.algorithm = choice.name;
  }
  double cycles(Range work) const { return kernels::conv_tile_cycles(choice, whole(), tile(work)); }
  // Winograd keeps its transformed weights in the workspace, and a block of transformed tiles beside them.
  int64_t scratch_bytes(Range work) const {
    return choice.sums_directly ? 0 : kernels::conv_tile_workspace(choice, tile(work)) + cache_sizes().l2 / 8;
  }

  const kernels::ConvChoice choice;
};

class ConvolutionRows final : public RowKernel {
 public:
  ConvolutionRows(const KernelCall& call, const ConvCall& convolution)
      : tiles_(convolution),
        product_(*ProductOperands::of(call)),
        packed_bytes_(kernels::conv_packed_floats(convolution.conv, tiles_.choice.pass) * sizeof(float)) {
    tiles_.describe(*this);
    operands = product_.describe(call.call, tiles_.source(call.call.in[0]), rows);
    if (!product_.is_packed) prepared_bytes = packed_bytes_;
  }

  Range rows_of(int operand, Range work) const override {
    return operand == 0 ? tiles_.sources_of(work) : work;
  }
  double cycles(Range work) const override { return tiles_.cycles(work); }
  int64_t resident_bytes(Range work) const override { return packed_bytes_ + tiles_.scratch_bytes(work); }

  const float* prepare(const OperandMemory& memory, float* room) const override {
    const float* const given = memory.floats(ProductOperands::weights);
    if (product_.is_packed) return given;
    kernels::conv_pack(tiles_.whole(), tiles_.choice.pass, given, room);
    return room;
  }
  void run(const TileWork& work) const override {
    const OperandMemory& memory = work.operands;
    kernels::convolve_tile(tiles_.choice, tiles_.tile(work.rows), memory.floats(0), work.prepared,
                           memory.floats(product_.result), product_.epilogue_for(memory));
  }

 private:
  ConvTiles tiles_;
  ProductOperands product_;
  int64_t packed_bytes_;
};

class ConvWeightGradientRows final : public WeightGradientRows {
 public:
  ConvWeightGradientRows(const Call& call, const ConvCall& convolution) : tiles_(convolution) {
    tiles_.describe(*this);
    operands = {tiles_.source(call.in[0]), RowOperand::dense(call.in[1], rows), {RowOperand::Kind::sum}};
    sum_bytes = call.out[0].shape.count() * sizeof(float);
  }

  Range rows_of(int operand, Range work) const override {
    return operand == 0 ? tiles_.sources_of(work) : work;
  }
  // Each tile also stores the weights in the user's order, and adds them: about a cycle for each.
  double cycles(Range work) const override { return tiles_.cycles(work) + sum_bytes / sizeof(float); }
  // Winograd's sums are up to four times as large as the weights.
  int64_t resident_bytes(Range work) const override {
    return (tiles_.choice.sums_directly ? 2 : 6) * sum_bytes + tiles_.scratch_bytes(work);
  }

  void run(const TileWork& work) const override {
    const Scratch terms(sum_bytes);
    float* const total = sums_of_task(work);
    kernels::weight_gradient_of_tile(tiles_.choice, tiles_.tile(work.rows), work.operands.floats(0),
                                     work.operands.floats(1), work.adds ? terms.as<float>() : total);
    if (work.adds)
      kernels::tile_kernels().accumulate(kernels::Reduction::sum, terms.as<float>(), total,
                                         sum_bytes / sizeof(float));
  }

 private:
  ConvTiles tiles_;
};

class MaxPoolingRows final : public RowKernel {
 public:
  MaxPoolingRows(const Call& call, const kernels::Pool& pool) : cut_(pool, false) {
    cut_.describe(*this);
    operands = {cut_.source(call.in[0]), RowOperand::dense(call.out[0], rows),
                RowOperand::dense(call.out[1], rows)};
  }

  Range rows_of(int operand, Range work) const override {
    return operand == 0 ? cut_.sources_of(work) : work;
  }
  void run(const TileWork& work) const override {
    kernels::max_pool(cut_.tile(work.rows), work.operands.floats(0), work.operands.floats(1),
                      work.operands.floats(2));
  }

 private:
  WindowCut<kernels::Pool> cut_;
};

// Sums, means, and the gradients of all poolings.
class LinearPoolingRows final : public RowKernel {
 public:
  LinearPoolingRows(const Call& call, const schema::LinearPooling& args, const kernels::Pool& pool)
      : cut_(pool, args.transposed),
        transposed_(args.transposed),
        weights_(static_cast<kernels::PoolWeights>(args.weights)) {
    cut_.describe(*this);
    // A mean counts the padding at both ends by one number, which a tile changes.
    if (weights_ != kernels::PoolWeights::chosen_tap && cut_.has_halo()) granule = cut_.target_rows();
    operands = {cut_.source(call.in[0]), {}, RowOperand::dense(call.out[0], rows)};
    if (call.has(1)) operands[1] = transposed_ ? operands[0] : operands[2];
  }

  Range rows_of(int operand, Range work) const override {
    return operand == 0 || (operand == 1 && transposed_) ? cut_.sources_of(work) : work;
  }
  void run(const TileWork& work) const override {
    const auto& kernel = transposed_ ? kernels::linear_pool_transposed : kernels::linear_pool;
    kernel(cut_.tile(work.rows), weights_, work.operands.floats(1), work.operands.floats(0),
           work.operands.floats(2));
  }

 private:
  WindowCut<kernels::Pool> cut_;
  bool transposed_;
  kernels::PoolWeights weights_;
};

// A pooling may also keep its taps, and make its gradient, plane by plane.
template <class Args>
bool is_all_channels_last(const Args& args, const Call& call) {
  const int ndim = call.in[0].shape.ndim();
  const std::optional<int> axis = channel_axis(args, ndim);
  if (!axis || call.in[0].shape[*axis] == 1) return false;
  const auto fits = [&](const View& view) { return view.is_dense_in(with_axis_last(ndim, *axis)); };
  return fits(call.in[0]) && (!call.has(1) || fits(call.in[1])) && std::ranges::all_of(call.out, fits);
}

}  // namespace

RowKernelPtr window_by_rows(const KernelCall& call) {
  const Call& views = call.call;
  if (const std::optional<ConvCall> convolution = as_convolution(call)) {
    if (convolution->choice.is_pointwise) return nullptr;
    if (convolution->choice.pass == ConvPass::weight_gradient)
      return std::make_shared<ConvWeightGradientRows>(views, *convolution);
    return std::make_shared<ConvolutionRows>(call, *convolution);
  }
  if (const auto* args = call.op->as<schema::MaxPooling>(); args && is_all_channels_last(*args, views))
    return std::make_shared<MaxPoolingRows>(views,
                                            describe_pool(*args, views.in[0].shape, views.out[0].shape));
  const auto* args = call.op->as<schema::LinearPooling>();
  if (!args || views.in.size() != 2 || !is_all_channels_last(*args, views)) return nullptr;
  const Shape &in = views.in[0].shape, &out = views.out[0].shape;
  return std::make_shared<LinearPoolingRows>(
      views, *args, args->transposed ? describe_pool(*args, out, in) : describe_pool(*args, in, out));
}

}  // namespace nbla::exec::plan
