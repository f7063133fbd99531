// Trains a small convolutional network to tell discs, rings, squares and crosses apart. It draws its own
// data.
#include <nbla/functions.hpp>
#include <nbla/global_context.hpp>
#include <nbla/parametric_functions.hpp>
#include <nbla/solver/adam.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

namespace f = nbla::functions;
namespace pf = nbla::parametric_functions;
using nbla::CgVariablePtr;

constexpr int batch_size = 32, side = 20, classes = 4, steps = 200;

bool covers(int figure, float x, float y) {
  switch (figure) {
    case 0: return std::hypot(x, y) < 1;
    case 1: return std::hypot(x, y) < 1 && std::hypot(x, y) > 0.6f;
    case 2: return std::max(std::abs(x), std::abs(y)) < 1;
    default: return std::max(std::abs(x), std::abs(y)) < 1 && std::min(std::abs(x), std::abs(y)) < 0.3f;
  }
}

void draw_batch(std::mt19937& random, float* pixels, int* labels) {
  std::uniform_real_distribution<float> centre(7, side - 7), radius(4, 7), noise(-0.3f, 0.3f);
  for (int image = 0; image < batch_size; ++image) {
    labels[image] = random() % classes;
    const float x0 = centre(random), y0 = centre(random), size = radius(random);
    for (int y = 0; y < side; ++y) {
      for (int x = 0; x < side; ++x)
        *pixels++ = covers(labels[image], (x - x0) / size, (y - y0) / size) + noise(random);
    }
  }
}

CgVariablePtr network(CgVariablePtr h, const nbla::ParameterDirectory& parameters, bool training) {
  for (const char* name : {"block1", "block2"}) {
    h = pf::convolution(h, 1, 16, {3, 3}, parameters[name],
                        pf::ConvolutionOpts().pad({1, 1}).with_bias(false));
    h = f::relu(pf::batch_normalization(h, training, parameters[name]));
    h = f::max_pooling(h, {2, 2});
  }
  h = f::relu(pf::affine(h, 1, 64, parameters["hidden"]));
  return pf::affine(h, 1, classes, parameters["scores"]);
}

int main() try {
  const nbla::Context context{{"cpu:float"}, "CpuCachedArray", "0"};
  nbla::SingletonManager::get<nbla::GlobalContext>()->set_current_context(context);

  const nbla::ParameterDirectory parameters;
  const auto x = std::make_shared<nbla::CgVariable>(nbla::Shape_t{batch_size, 1, side, side}, false);
  const auto t = std::make_shared<nbla::CgVariable>(nbla::Shape_t{batch_size, 1}, false);
  const CgVariablePtr loss = f::mean(f::softmax_cross_entropy(network(x, parameters, true), t));
  const CgVariablePtr error = f::mean(f::top_n_error(network(x, parameters, false), t));

  const auto solver = nbla::create_AdamSolver(context, 0.003);
  solver->set_parameters(parameters.get_parameters());

  std::mt19937 random(1);
  const auto next_batch = [&] {
    draw_batch(random, x->variable()->cast_data_and_get_pointer<float>(context, true),
               t->variable()->cast_data_and_get_pointer<int>(context, true));
  };
  const auto value = [&](const CgVariablePtr& scalar) {
    return *scalar->variable()->get_data_pointer<float>(context);
  };

  for (int step = 0; step < steps; ++step) {
    next_batch();
    solver->zero_grad();
    loss->forward(/*clear_buffer=*/false, /*clear_no_need_grad=*/true);
    loss->backward(nullptr, /*clear_buffer=*/true);
    solver->update();
    if (step % 50 == 0) std::printf("step %3d: loss %.4f\n", step, value(loss));
  }

  constexpr int test_batches = 20;
  float wrong = 0;
  for (int batch = 0; batch < test_batches; ++batch) {
    next_batch();
    error->forward(/*clear_buffer=*/true);
    wrong += value(error) / test_batches;
  }
  std::printf("accuracy on new images: %.3f\n", 1 - wrong);
} catch (const nbla::Exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
