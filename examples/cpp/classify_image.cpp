// Classifies a grey image with a trained model, such as LeNet for handwritten digits.
//
//   c++ classify_image.cpp $(nbla config --cflags --libs) -o classify_image
//   ./classify_image lenet.nnp digit.pgm
#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <limits>
#include <nbla/context.hpp>
#include <nbla_utils/nnp.hpp>
#include <stdexcept>

namespace {

int read_header_number(std::istream& file) {
  while ((file >> std::ws).peek() == '#') file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  int number = 0;
  file >> number;
  return number;
}

// A binary PGM file is "P5", the width, the height and the value of white, and then a byte for each pixel.
void read_pgm(const std::string& path, int height, int width, uint8_t* pixels) {
  std::ifstream file(path, std::ios::binary);
  const bool fits = file.get() == 'P' && file.get() == '5' && read_header_number(file) == width &&
                    read_header_number(file) == height && read_header_number(file) == 255;
  if (fits && file.ignore().read(reinterpret_cast<char*>(pixels), int64_t{height} * width)) return;
  throw std::runtime_error(path + " must be an 8-bit binary PGM file of " + std::to_string(width) + " by " +
                           std::to_string(height) + " pixels");
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("usage: classify_image MODEL.nnp IMAGE.pgm [EXECUTOR]");
  const nbla::Context cpu{{"cpu:float"}, "CpuCachedArray", "0"};

  nbla::utils::nnp::Nnp nnp(cpu);
  nnp.add(argv[1]);
  const auto executor = nnp.get_executor(argc > 3 ? argv[3] : "runtime");
  executor->set_batch_size(1);

  // The pixels may stay bytes: the first function converts them.
  const nbla::VariablePtr x = executor->get_data_variables().at(0).variable->variable();
  const nbla::Shape_t shape = x->shape();
  if (shape.size() != 4 || shape[1] != 1) throw std::runtime_error("the model does not take a grey image");
  read_pgm(argv[2], shape[2], shape[3], x->cast_data_and_get_pointer<uint8_t>(cpu));

  executor->execute();

  const nbla::VariablePtr y = executor->get_output_variables().at(0).variable->variable();
  const float* scores = y->get_data_pointer<float>(cpu);
  std::cout << "Scores:";
  for (int i = 0; i < y->size(); ++i) std::cout << ' ' << scores[i];
  std::cout << "\nPrediction: " << std::max_element(scores, scores + y->size()) - scores << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
