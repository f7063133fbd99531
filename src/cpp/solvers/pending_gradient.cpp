#include "solvers/pending_gradient.hpp"

#include "core/host.hpp"
#include "core/sparse_rows.hpp"

namespace nbla::solvers {

using namespace core;

namespace {

void adjust(const Adjustments& adjustments, float* gradients, const float* weights,
            const Pieces::Piece& piece) {
  for (const auto [factor, decays] : adjustments) {
    if (decays)
      kernels::add_multiple(gradients + piece.begin, weights + piece.begin, factor, piece.count());
    else
      kernels::scale_in_place(gradients + piece.begin, factor, piece.count());
  }
}

// Whether reading the array gives memory of its own, which stays as it is for as long as it is held.
bool can_be_held(const NdArray& array) {
  const SyncedArray& buffer = *array.buffer();
  return !array.is_window() && !buffer.exposed() && !buffer.device() && buffer.dtype() == DType::float32;
}

class AdjustedGradient final : public Recipe {
 public:
  explicit AdjustedGradient(const NdArray& gradient)
      : buffer_(gradient.buffer()), values_(gradient.read().contiguous()) {}

  static std::shared_ptr<AdjustedGradient> of(const NdArray& gradient) {
    return std::dynamic_pointer_cast<AdjustedGradient>(gradient.buffer()->recipe());
  }

  // Whether its weight decay, if it has any, is of these weights as they are now.
  bool suits(const NdArray& weights) const {
    if (!decayed) return true;
    if (!can_be_held(weights) || weights.buffer()->recipe() || weights.buffer()->cleared()) return false;
    const Tensor present = weights.read();
    return present.base == decayed.base && present.is_contiguous();
  }

  void restore_unadjusted() {
    decayed = {};
    buffer_.lock()->restore(std::move(values_));
  }

  void materialize() override {
    const KernelScope kernels(0);
    if (values_.storage.shared()) values_ = values_.copy(values_.order(), values_.dtype);
    const kernels::SolverArrays all{values_.shape.count(), nullptr, nullptr, {}};
    Pieces({&all, 1}).for_each(
        [&](const Pieces::Piece& piece) { adjust(adjustments, values_.data(), decayed.data(), piece); });
    buffer_.lock()->restore(std::move(values_));
  }

  Adjustments adjustments;
  Tensor decayed;  // the weights

 private:
  std::weak_ptr<SyncedArray> buffer_;
  Tensor values_;
};

// `weights` is null for a scaling.
bool postpone(NdArray& gradient, const NdArray* weights, double factor) {
  constexpr int most_adjustments = 4;
  if (!can_be_held(gradient)) return false;
  if (weights && (!can_be_held(*weights) || weights->buffer() == gradient.buffer())) return false;
  const Tensor decayed = weights ? weights->read().contiguous() : Tensor();
  std::shared_ptr<AdjustedGradient> recipe = AdjustedGradient::of(gradient);
  if (!recipe || recipe->adjustments.size() == most_adjustments || (weights && recipe->decayed))
    recipe = std::make_shared<AdjustedGradient>(gradient);
  recipe->adjustments.push_back({static_cast<float>(factor), weights != nullptr});
  if (weights) recipe->decayed = decayed;
  gradient.buffer()->defer(std::move(recipe), DType::float32);
  gradient.buffer()->touch();
  return true;
}

}  // namespace

bool postpone_scaling(NdArray& gradient, double factor) { return postpone(gradient, nullptr, factor); }

bool postpone_decay(NdArray& gradient, const NdArray& weights, double rate) {
  return postpone(gradient, &weights, rate);
}

Adjustments take_adjustments(NdArray& gradient, const NdArray& weights) {
  const std::shared_ptr<AdjustedGradient> recipe = AdjustedGradient::of(gradient);
  if (!recipe || gradient.is_window() || gradient.buffer() == weights.buffer() || !recipe->suits(weights))
    return {};
  recipe->restore_unadjusted();
  return recipe->adjustments;
}

void for_each_part(const kernels::SolverArrays& arrays, const PendingGradient& pending,
                   const Pieces::Piece& piece, bool skips_zeros,
                   FunctionRef<void(const kernels::SolverArrays&)> update) {
  static float zeros[Pieces::longest];  // not const, which would put it in the library's file
  const auto update_run = [&](int64_t begin, int64_t end, const float* gradients) {
    if (!gradients && skips_zeros) return;
    kernels::SolverArrays part{end - begin, arrays.weights + begin, gradients ? gradients : zeros, {}};
    for (int i = 0; i < part.max_states && arrays.states[i]; ++i) part.states[i] = arrays.states[i] + begin;
    update(part);
  };
  if (pending.sparse) return SparseRows(pending.sparse.base).for_each_run(piece.begin, piece.end, update_run);
  adjust(pending.adjustments, pending.adjusted, arrays.weights, piece);
  update_run(piece.begin, piece.end, arrays.gradients + piece.begin);
}

}  // namespace nbla::solvers
