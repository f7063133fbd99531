#include "solvers/pieces.hpp"

#include <algorithm>

#include "core/thread_pool.hpp"

namespace nbla::solvers {

Pieces::Pieces(std::span<const kernels::SolverArrays> arrays) : array_count_(arrays.size()) {
  for (size_t array = 0; array < arrays.size(); ++array) {
    const int64_t count = arrays[array].count;
    element_count_ += count;
    for (int64_t begin = 0; begin < count; begin += longest) {
      pieces_.push_back({array, begin, std::min(begin + longest, count)});
    }
  }
}

void Pieces::for_each(core::FunctionRef<void(const Piece&)> body) const {
  if (pieces_.empty()) return;
  constexpr int64_t accesses_per_element = 3;
  const int64_t count = std::ssize(pieces_);
  core::parallel_for(count, accesses_per_element * element_count_ / count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(pieces_[i]);
  });
}

std::vector<kernels::SumsOfSquares> Pieces::totals(
    core::FunctionRef<kernels::SumsOfSquares(const Piece&)> measure) const {
  std::vector<kernels::SumsOfSquares> parts(pieces_.size()), totals(array_count_);
  for_each([&](const Piece& piece) { parts[&piece - pieces_.data()] = measure(piece); });
  for (size_t i = 0; i < parts.size(); ++i) {
    totals[pieces_[i].array].weights += parts[i].weights;
    totals[pieces_[i].array].direction += parts[i].direction;
  }
  return totals;
}

}  // namespace nbla::solvers
