// Prints the processor's features, and then the name of each primitive that it has and that is exact.
#include <cstdio>
#include <cstring>
#include <random>

#include "kernels/int8/dot.hpp"

using namespace nbla::kernels;
using namespace nbla::kernels::baseline;

namespace {

constexpr int columns = 2 * lanes;

// Every other level is one of the two extremes, and in the first trials all are.
int8_t draw_level(std::mt19937& random, int trial, int operand) {
  if (trial < 4) return trial >> operand & 1 ? INT8_MAX : INT8_MIN;
  if (random() % 2) return random() % 2 ? INT8_MAX : INT8_MIN;
  return static_cast<int8_t>(random());
}

template <class Dot>
bool multiplies_group(std::mt19937& random, int trial) {
  ActivationGroup group{};
  int8_t activations[group_size];
  for (int8_t& level : activations) {
    level = draw_level(random, trial, 0);
    group.start -= 128 * level;
  }
  std::memcpy(group.words, activations, group_size);

  int32_t expected[columns] = {};
  IntsPair sums = {Dot::start(group), Dot::start(group)};
  for (int word = 0; word < group_size / 4; ++word) {
    uint8_t stored[columns][4];
    for (int column = 0; column < columns; ++column) {
      for (int i = 0; i < 4; ++i) {
        const int weight = draw_level(random, trial, 1);
        stored[column][i] = static_cast<uint8_t>(weight + 128);
        expected[column] += weight * activations[4 * word + i];
      }
    }
    IntsPair weights;
    std::memcpy(weights, stored, sizeof weights);
    Dot::add(sums, weights, broadcast(group.words[word]));
  }
  const IntsPair totals = {Dot::total(sums[0]), Dot::total(sums[1])};
  return std::memcmp(totals, expected, sizeof expected) == 0;
}

template <class Dot>
void print_if_exact() {
  std::mt19937 random;
  for (int trial = 0; trial < 1000; ++trial) {
    if (!multiplies_group<Dot>(random, trial)) return;
  }
  std::puts(Dot::name);
}

// The longest sum that a quantised file may have, of the largest products.
bool long_sum_is_exact() {
  constexpr int words = 33024 / 4;
  Ints sum{};
  for (int word = 0; word < words; ++word) add_by_vnni(sum, Ints{} - 1, Ints(Bits{} + 0x80808080));
  return sum[0] == 4 * words * 255 * -128;
}

}  // namespace

int main() {
  for (int i = 0; i < feature_count; ++i) {
    if (cpu_has(static_cast<Feature>(i))) std::puts(feature_name(static_cast<Feature>(i)));
  }
  print_if_exact<PlainDot>();
  if (cpu_has(Feature::asimddp)) print_if_exact<SignedDot>();
  if (has_vnni() && long_sum_is_exact()) print_if_exact<VnniDot>();
}
