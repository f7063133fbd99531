// Attention and its gradient, as operations of cuDNN's graph API. Like a fused kernel, this takes its
// exponentials in base 2, and gives zeros for a row that is masked whole.
#include "cudnn_backend.hpp"

#if CUDNN_VERSION >= 92100

namespace nbla::emulator {
namespace {

using FloatList = std::vector<float>;

// What both operations have, under different names.
struct AttentionOperands {
  explicit AttentionOperands(const BackendNode& given)
      : operation(given),
        is_forward(given.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR),
        q(given.child(either(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, CUDNN_ATTR_OPERATION_SDPA_BWD_QDESC))),
        k(given.child(either(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, CUDNN_ATTR_OPERATION_SDPA_BWD_KDESC))),
        v(given.child(either(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, CUDNN_ATTR_OPERATION_SDPA_BWD_VDESC))),
        o(given.child(either(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, CUDNN_ATTR_OPERATION_SDPA_BWD_ODESC))),
        stats(given.child(
            either(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, CUDNN_ATTR_OPERATION_SDPA_BWD_STATSDESC))),
        scale(given.child(
            either(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, CUDNN_ATTR_OPERATION_SDPA_BWD_SCALEDESC))),
        scores_id(given.get(either(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID,
                                   CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_INPUT_UID),
                            int64_t{-1})),
        masked_id(given.get(either(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID,
                                   CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_OUTPUT_UID),
                            int64_t{-1})) {
    const auto name = either(CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH, CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH);
    if (given.has(name)) subgraph = &given.child(name);
  }

  cudnnBackendAttributeName_t either(cudnnBackendAttributeName_t forward,
                                     cudnnBackendAttributeName_t backward) const {
    return is_forward ? forward : backward;
  }
  GraphTensor tensor(cudnnBackendAttributeName_t name) const { return GraphTensor(operation.child(name)); }
  std::vector<int64_t> rows_of(int64_t length) const { return {q.sizes[0], q.sizes[1], q.sizes[2], length}; }

  // Only a subgraph of one operation is emulated.
  const BackendNode& masking() const { return subgraph->child(CUDNN_ATTR_OPERATIONGRAPH_OPS); }
  bool is_triangle() const { return masking().type == CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR; }
  GraphTensor scores() const {
    return GraphTensor(masking().child(is_triangle() ? CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC
                                                     : CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
  }
  GraphTensor masked() const {
    return GraphTensor(masking().child(is_triangle() ? CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC
                                                     : CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  }

  // The first row of k or v that a row of q reads.
  int64_t first_key(int64_t row, const GraphTensor& shared) const {
    return row / q.sizes[2] / (q.sizes[1] / shared.sizes[1]) * shared.sizes[2];
  }

  const BackendNode& operation;
  bool is_forward;
  GraphTensor q, k, v, o, stats, scale;
  int64_t scores_id, masked_id;
  const BackendNode* subgraph = nullptr;
};

float dot(const float* a, const float* b, int64_t count) {
  float sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Scaled and masked, and then multiplied by log2(e).
FloatList exponents_of(const AttentionOperands& a, GraphMemory& memory) {
  const int64_t keys = a.k.sizes[2], depth = a.q.sizes[3], rows = a.stats.count();
  const FloatList q = memory.read(a.q), k = memory.read(a.k);
  const float scale = memory.read(a.scale)[0];
  FloatList scores(rows * keys);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t j = 0; j < keys; ++j)
      scores[row * keys + j] = scale * dot(&q[row * depth], &k[(a.first_key(row, a.k) + j) * depth], depth);
  }
  if (a.subgraph && a.is_triangle()) {
    const float filler =
        memory.read(GraphTensor(a.masking().child(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC)))[0];
    const int64_t shift = has_fault("causal");
    for (int64_t i = 0; i < rows * keys; ++i) {
      if (i / keys % a.q.sizes[2] + shift < i % keys) scores[i] = filler;
    }
  } else if (a.subgraph) {
    memory.keep(a.scores_id, std::move(scores));
    run_graph(*a.subgraph, memory, Rounding::none);
    scores = memory.read(a.masked());
  }
  for (float& score : scores) score *= std::numbers::log2e_v<float>;
  return scores;
}

void attend(const AttentionOperands& a, GraphMemory& memory) {
  const int64_t keys = a.k.sizes[2], depth = a.v.sizes[3];
  const FloatList exponents = exponents_of(a, memory), v = memory.read(a.v);
  FloatList o(a.o.count()), stats(a.stats.count());
  for (int64_t row = 0; row < std::ssize(stats); ++row) {
    const float* const own = &exponents[row * keys];
    float top = -INFINITY, total = 0;
    for (int64_t j = 0; j < keys; ++j) top = std::fmax(top, own[j]);
    const bool drops_nan = has_fault("masked_row") && top == -INFINITY;
    if (top == -INFINITY) top = 0;
    for (int64_t j = 0; j < keys && !drops_nan; ++j) total += std::exp2(own[j] - top);
    for (int64_t j = 0; j < keys && total != 0; ++j)
      add_multiple(&o[row * depth], std::exp2(own[j] - top) / total, &v[(a.first_key(row, a.v) + j) * depth],
                   depth);
    stats[row] = (top + std::log2(total)) * (has_fault("log_sums") ? 1 : std::numbers::ln2_v<float>);
  }
  memory.write(a.o, std::move(o));
  memory.write(a.stats, std::move(stats));
}

// With ds = scale p (do . v - do . o):  dv = p^T do,  dq = ds k,  dk = ds^T q.
void attend_backward(const AttentionOperands& a, GraphMemory& memory) {
  const int64_t keys = a.k.sizes[2], depth = a.q.sizes[3], width = a.v.sizes[3];
  const FloatList exponents = exponents_of(a, memory), q = memory.read(a.q), k = memory.read(a.k),
                  v = memory.read(a.v);
  const FloatList o = memory.read(a.o), stats = memory.read(a.stats),
                  d_o = memory.read(a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC));
  const float scale = has_fault("attention_gradient") ? 1 : memory.read(a.scale)[0];
  FloatList dq(q.size()), dk(k.size()), dv(v.size());
  for (int64_t row = 0; row < std::ssize(stats); ++row) {
    const float* const own = &d_o[row * width];
    const float mean = dot(own, &o[row * width], width);
    for (int64_t j = 0; j < keys; ++j) {
      const int64_t of_k = (a.first_key(row, a.k) + j) * depth, of_v = (a.first_key(row, a.v) + j) * width;
      const float p = std::exp2(exponents[row * keys + j] - stats[row] * std::numbers::log2e_v<float>);
      const float ds = scale * p * (dot(own, &v[of_v], width) - mean);
      add_multiple(&dv[of_v], p, own, width);
      add_multiple(&dq[row * depth], ds, &k[of_k], depth);
      add_multiple(&dk[of_k], ds, &q[row * depth], depth);
    }
  }
  memory.write(a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC), std::move(dq));
  memory.write(a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC), std::move(dk));
  memory.write(a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC), std::move(dv));
}

}  // namespace

// Q is (B, H_q, S_q, D_qk), K (B, H_k, S_kv, D_qk), V (B, H_v, S_kv, D_v) and O (B, H_q, S_q, D_v).
bool is_consistent_attention(const BackendNode& operation) {
  const AttentionOperands a(operation);
  if (a.q.rank() != 4 || a.k.rank() != 4 || a.v.rank() != 4) return false;
  for (const GraphTensor& shared : {a.k, a.v}) {
    if (shared.sizes[0] != a.q.sizes[0] || a.q.sizes[1] % shared.sizes[1] != 0) return false;
  }
  if (a.k.sizes[3] != a.q.sizes[3] || a.v.sizes[2] != a.k.sizes[2] || a.o.sizes != a.rows_of(a.v.sizes[3]) ||
      a.stats.sizes != a.rows_of(1) || a.scale.sizes != std::vector<int64_t>(4, 1) ||
      a.scale.floats != FloatFormat::float32)
    return false;
  if (a.subgraph && (a.scores().id != a.scores_id || a.masked().id != a.masked_id ||
                     a.scores().sizes != a.rows_of(a.k.sizes[2])))
    return false;
  return a.is_forward || (a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC).sizes == a.o.sizes &&
                          a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC).sizes == a.q.sizes &&
                          a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC).sizes == a.k.sizes &&
                          a.tensor(CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC).sizes == a.v.sizes);
}

// The engines take 16 bits, and up to 128 adjacent features in multiples of 8. The statistics are packed
// float32.
bool is_supported_attention(const BackendNode& operation) {
  if (operation.type != CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR &&
      operation.type != CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR)
    return false;
  const AttentionOperands a(operation);
  for (const GraphTensor& heads : {a.q, a.k, a.v, a.o}) {
    if (heads.floats == FloatFormat::float32 || heads.floats != a.q.floats || heads.strides[3] != 1 ||
        heads.sizes[3] % 8 != 0 || heads.sizes[3] > 128 || heads.alignment < 16)
      return false;
  }
  if (a.stats.floats != FloatFormat::float32 || !a.stats.is_packed(CUDNN_TENSOR_NCHW)) return false;
  if (!a.subgraph) return true;
  return a.subgraph->children(CUDNN_ATTR_OPERATIONGRAPH_OPS).size() == 1 && a.scores().is_virtual &&
         a.masked().is_virtual &&
         (!a.is_triangle() ||
          a.masking().get<cudnnPointwiseMode_t>(CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE) ==
              CUDNN_POINTWISE_CMP_GE);
}

void run_attention(const BackendNode& operation, GraphMemory& memory) {
  const AttentionOperands operands(operation);
  operands.is_forward ? attend(operands, memory) : attend_backward(operands, memory);
}

}  // namespace nbla::emulator

#endif
