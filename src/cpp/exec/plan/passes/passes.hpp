// The rewrites of a program, in the order they run. Each is optional, and each matches a general pattern.
#pragma once

#include "exec/plan/arena.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

template <class Args>
bool has_step(const Program& program) {
  return std::ranges::any_of(program.steps, [](const Step& step) { return match<Args>(&step); });
}

void fold_constants(Program& program);
// Merges equal steps, and views of views.
void simplify(Program& program);
// GELU and swish, where they are spelled out in small steps, as one formula each.
void recognize_activations(Program& program);
// The same for layer and RMS normalisation, and for rotary embedding.
void recognize_layer_normalization(Program& program);
void recognize_rotary_embedding(Program& program);
// softmax(scale q k^T + mask) v, and its gradient, as one kernel each.
void fuse_attention(Program& program);
// A step of decoding reads float16 keys and values as they are, rather than widened beforehand.
void read_float16_caches(Program& program);
// A sum of thin products, as from a weight that is used at many time steps, becomes one deep product.
void merge_weight_gradients(Program& program);
// The gradients of slices of one array are added where they belong, rather than each padded with zeros first.
void merge_slice_gradients(Program& program);
// Moves reshapes and transpositions of a product's result past the elementwise steps that follow it.
void sink_views(Program& program);
// A normalisation by steady statistics goes into the weights and bias of the product before it.
void fold_normalization(Program& program);
// A product takes over the scaling, bias, addition and activation that follow it.
void fuse_epilogues(Program& program);
// Packs weights once where several products share them, and keeps steady ones packed from run to run.
void pack_weights(Program& program);
// The backward pass computes cheap values again rather than have them kept, and those marked `recompute`.
void recompute_values(Program& program);
// Elementwise steps over one shape, with their trailing reductions, become one chain.
void fuse_chains(Program& program);

// Gives each value a buffer and a layout, and makes the calls. Without `propagate`, every result is put
// back in logical order.
void assign_layouts(const Program& program, bool propagate, Plan& plan);

// The blocks that the arena must hold. Buffers share one where a result overwrites a dying input.
struct ArenaBlocks {
  std::vector<Lifetime> blocks;
  std::vector<int> of_buffer;
};
// Also gives each buffer its lifetime.
ArenaBlocks arena_blocks(Plan& plan, bool in_place);
void place_buffers(Plan& plan, const ArenaBlocks& arena);
// Places the buffers, after repeating as much of the forward pass as the budget requires. If it cannot be
// met, the arena is the least there can be.
void fit_budget(Plan& plan, bool in_place);
// Marks the neighbours that are independent, and too short for many threads, to run together.
void pair_calls(Plan& plan, bool in_place);
// Lets go of loaded arrays after their last use, so that clearing them frees their memory.
void schedule_releases(Plan& plan);

}  // namespace nbla::exec::plan
