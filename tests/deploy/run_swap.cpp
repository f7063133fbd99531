// Runs a model that maps (a, b) to (b, a + b), feeding its outputs back, on several threads at once.
#include <cstdio>
#include <nbla/model.hpp>
#include <thread>

namespace {

using nbla::deploy::ArrayView;
using nbla::deploy::Model;

float fibonacci(const char* path, int64_t batch_size, int steps) {
  Model model(path);
  const std::vector<int> zeros(batch_size, 0), ones(batch_size, 1);
  const std::vector<ArrayView>* state =
      &model.run({{zeros.data(), {batch_size}}, {ones.data(), {batch_size}}});
  for (int step = 1; step < steps; ++step) state = &model.run(*state);
  const ArrayView& result = state->front();
  return result.data<float>()[result.size() - 1];
}

}  // namespace

int main(int, char** argv) {
  float results[3];
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; ++i)
    threads.emplace_back([&, i] { results[i] = fibonacci(argv[1], 1 + 50'000 * i, 20 + i); });
  for (std::thread& thread : threads) thread.join();
  std::printf("%g %g %g\n", results[0], results[1], results[2]);

  Model model(argv[1]);
  std::printf("%s %s\n", model.inputs()[1].name, model.outputs()[0].name);
  try {
    model.run({{results, {3}}, {results, {2}}});
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
  }
}
