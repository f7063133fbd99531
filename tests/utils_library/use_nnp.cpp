// Uses nbla_utils as programs do. The first argument names what to do; the Python tests make the files, and
// check what is printed or written.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <nbla/computation_graph/computation_graph.hpp>
#include <nbla/functions.hpp>
#include <nbla/solver/sgd.hpp>
#include <nbla_utils/nnp.hpp>
#include <nbla_utils/parameters.hpp>
#include <random>
#include <sstream>
#include <thread>

// It is not among the installed headers.
namespace nbla::exec::plan {
int64_t plans_made();
}

using namespace nbla;
using utils::nnp::Executor;
using utils::nnp::Nnp;
using Words = std::vector<std::string>;
using Values = std::vector<float>;

#define EXPECT(condition) \
  if (!(condition)) throw std::logic_error("line " + std::to_string(__LINE__) + ": " #condition)

namespace {

const Context cpu{{"cpu:float"}, "CpuCachedArray", "0"};

std::string content_of(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

Nnp loaded(const std::string& path) {
  Nnp nnp(cpu);
  nnp.add(path);
  return nnp;
}

Values values_of(const CgVariablePtr& variable) {
  const float* first = variable->variable()->get_data_pointer<float>(cpu);
  return {first, first + variable->variable()->size()};
}

// Element i is sin(i + phase).
void fill(const CgVariablePtr& variable, int phase = 0) {
  float* values = variable->variable()->cast_data_and_get_pointer<float>(cpu, true);
  for (int i = 0; i < variable->variable()->size(); ++i) values[i] = std::sin(i + phase);
}

void print(const std::string& name, const CgVariablePtr& variable) {
  std::cout << name << " |";
  for (const int64_t size : variable->variable()->shape()) std::cout << ' ' << size;
  std::cout << " |";
  for (const float value : values_of(variable)) std::cout << ' ' << value;
  std::cout << '\n';
}

Values run(Executor& executor, int phase = 0) {
  fill(executor.get_data_variables().at(0).variable, phase);
  executor.execute();
  return values_of(executor.get_output_variables().at(0).variable);
}

bool are_close(const Values& a, const Values& b) {
  return std::ranges::equal(a, b, [](float x, float y) { return std::abs(x - y) < 1e-4; });
}

bool throws(const std::string& part, const std::function<void()>& body) {
  try {
    body();
  } catch (const Exception& error) {
    return std::string(error.what()).find(part) != std::string::npos;
  }
  return false;
}

// MODEL NETWORK BATCH_SIZE NAME...: a NAME=FILE is an input, in raw float32, and any other an output.
void network(const Words& words) {
  const auto network = loaded(words[0]).get_network(words[1]);
  network->set_batch_size(std::stoi(words[2]));
  Words names;
  std::vector<CgVariablePtr> outputs;
  for (const std::string& word : Words(words.begin() + 3, words.end())) {
    const size_t sign = word.find('=');
    const CgVariablePtr variable = network->get_variable(word.substr(0, sign));
    if (sign == word.npos) {
      names.push_back(word);
      outputs.push_back(variable);
      continue;
    }
    const std::string bytes = content_of(word.substr(sign + 1));
    EXPECT(std::ssize(bytes) == 4 * variable->variable()->size());
    bytes.copy(reinterpret_cast<char*>(variable->variable()->cast_data_and_get_pointer<float>(cpu)),
               bytes.size());
  }
  forward_all(outputs, true);
  for (size_t i = 0; i < names.size(); ++i) print(names[i], outputs[i]);
}

// FILE...: added from memory.
void buffers(const Words& words) {
  Nnp nnp(cpu);
  for (const std::string& path : words) {
    std::string bytes = content_of(path);
    EXPECT(nnp.add(bytes.data(), static_cast<unsigned int>(bytes.size())));
    std::ranges::fill(bytes, 0);
  }
  const auto executor = nnp.get_executor("run");
  run(*executor);
  print("y", executor->get_output_variables()[0].variable);
}

// MODEL OTHER_PARAMETERS
void executors(const Words& words) {
  Nnp nnp = loaded(words[0]);
  EXPECT(nnp.get_network_names() == Words{"net"} && nnp.get_executor_names() == Words{"run"});
  const auto executor = nnp.get_executor("run");
  EXPECT(executor->name() == "run" && executor->network_name() == "net" && executor->batch_size() == 2);
  const Executor::DataVariable input = executor->get_data_variables().at(0);
  EXPECT(input.variable_name == "x" && input.data_name == "x");

  // The size that it has already changes nothing, and an inner variable stays readable.
  executor->set_batch_size(2);
  EXPECT(executor->get_data_variables()[0].variable == input.variable);
  const CgVariablePtr features = executor->get_network()->get_variable("features");
  for (int i = 0; i < 3; ++i) run(*executor);
  EXPECT(exec::plan::plans_made() == 1);
  print("features", features);

  executor->set_batch_size(5);
  const Values before = run(*executor);
  print("five", executor->get_output_variables()[0].variable);
  EXPECT(throws("cut short", [&] { nnp.add("PK\x03\x04 and no more", 16); }));
  EXPECT(throws("missing.nnp", [&] { nnp.add("missing.nnp"); }));
  EXPECT(throws("null", [&] { nnp.add(nullptr, 5); }));
  EXPECT(throws("the choice is ['run']", [&] { nnp.get_executor("walk"); }));
  EXPECT(throws("no variable named 'z'", [&] { executor->get_network()->get_variable("z"); }));
  EXPECT(throws("must be positive", [&] { executor->set_batch_size(0); }));
  EXPECT(are_close(run(*executor), before));

  nnp.add(words[1]);
  run(*executor);
  print("reloaded", executor->get_output_variables()[0].variable);
  executor->set_batch_size(-1);
  EXPECT(executor->batch_size() == 2);
}

// MODEL: its head is trained for one step, on features that the program makes.
void fine_tune(const Words& words) {
  Nnp nnp = loaded(words[0]);
  const auto network = nnp.get_network("net");
  const auto features = std::make_shared<CgVariable>(Shape_t{3, 4, 4, 4}, false);
  network->replace_variable("features", features);
  EXPECT(network->batch_size() == 3 && network->get_variable("features") == features);
  EXPECT(throws("not computed", [&] { network->get_variable("@net/Convolution_out"); }));
  const CgVariablePtr y = network->get_variable("y"), loss = functions::mean(y * y, {0, 1}, false);
  const auto solver = create_SgdSolver(cpu, 0.5);
  solver->set_parameters(nnp.get_parameters());
  fill(features);
  solver->zero_grad();
  loss->forward(false, true);
  loss->variable()->grad()->fill(1);
  loss->backward(nullptr, true);
  solver->update();
  for (const char* path : {"tuned.nnp", "tuned.h5", "tuned.protobuf"}) EXPECT(nnp.save_parameters(path));
}

// MODEL: threads make, run and drop executors of one Nnp, and of their own.
void threads(const Words& words) {
  constexpr int count = 4, rounds = 12;
  std::vector<Values> expected;
  for (int index = 0; index < count; ++index) {
    const auto executor = loaded(words[0]).get_executor("run");
    executor->set_batch_size(index + 1);
    expected.push_back(run(*executor, index));
  }
  Nnp shared = loaded(words[0]);
  std::vector<int> right(count);
  std::vector<std::thread> workers;
  for (int index = 0; index < count; ++index) {
    workers.emplace_back([&, index] {
      for (int round = 0; round < rounds; ++round) {
        const auto executor = (round % 4 ? shared : loaded(words[0])).get_executor("run");
        executor->set_batch_size(index + 1);
        for (int i = 0; i < 5; ++i) right[index] += are_close(run(*executor, index), expected[index]);
      }
    });
  }
  for (std::thread& worker : workers) worker.join();
  EXPECT(right == std::vector<int>(count, 5 * rounds));
}

// MODEL, whose output is x plus a generator variable z.
void generators(const Words& words) {
  const auto executor = loaded(words[0]).get_executor("run");
  EXPECT(run(*executor) != run(*executor));
  fill(executor->get_network()->get_variable("z"));
  run(*executor);
  run(*executor);
  print("y", executor->get_output_variables()[0].variable);
}

// MODEL: the training loop that its sections describe.
void train(const Words& words) {
  Nnp nnp = loaded(words[0]);
  const auto config = nnp.get_training_config();
  const auto optimizer = nnp.get_optimizer(nnp.get_optimizer_names().at(0));
  const auto monitor = nnp.get_monitor(nnp.get_monitor_names().at(0));
  for (int i = 0; i < config->max_epoch() * config->iter_per_epoch(); ++i) optimizer->update(i);
  std::cout << optimizer->dataset_name() << ' ' << optimizer->update_interval() << ' '
            << monitor->monitor_epoch();
  nnp.save_parameters("trained.h5");
}

// SOURCE TARGET...
void copy_parameters(const Words& words) {
  ParameterDirectory all;
  EXPECT(utils::load_parameters(all["outer"], words[0]));
  for (const std::string& path : Words(words.begin() + 1, words.end()))
    EXPECT(utils::save_parameters(all["outer"], path));
}

// FILE, with the parameters a of shape (2,) and b of shape (3,).
void load_in_place(const Words& words) {
  ParameterDirectory fitting, misfit;
  const CgVariablePtr a = fitting.get_parameter_or_create("a", Shape_t{2}), doubled = a * 2.0;
  utils::load_parameters(fitting, words[0]);
  doubled->forward();
  print("doubled", doubled);

  const CgVariablePtr untouched = misfit.get_parameter_or_create("a", Shape_t{2});
  misfit.get_parameter_or_create("b", Shape_t{4});
  EXPECT(
      throws("'b' has shape (3,) in the file, but (4,)", [&] { utils::load_parameters(misfit, words[0]); }));
  EXPECT(values_of(untouched) == Values(2, 0));

  for (const auto& [save, load] : {std::pair(&utils::save_parameters_h5, &utils::load_parameters_h5),
                                   std::pair(&utils::save_parameters_pb, &utils::load_parameters_pb)}) {
    unsigned int size = 0, too_small = 3;
    save(fitting, nullptr, size);
    std::vector<char> buffer(size);
    EXPECT(throws("room for 3", [&] { save(fitting, buffer.data(), too_small); }));
    save(fitting, buffer.data(), size);
    ParameterDirectory copy;
    load(copy, buffer.data(), size);
    EXPECT(values_of(copy.get_parameter("a")) == values_of(a));
  }
}

// FILE ROUNDS: each round loads the file cut short or with a few bytes changed, and runs what it can.
void damage(const Words& words) {
  const std::string whole = content_of(words[0]);
  std::minstd_rand random;
  int refused = 0;
  for (int round = 0; round < std::stoi(words[1]); ++round) {
    std::string bytes = round % 8 ? whole : whole.substr(0, random() % whole.size());
    for (int i = 0; i < round % 8; ++i) bytes[random() % bytes.size()] = random();
    try {
      Nnp nnp(cpu);
      nnp.add(bytes.data(), bytes.size());
      for (const std::string& name : nnp.get_executor_names()) nnp.get_executor(name)->execute();
    } catch (const Exception&) {
      ++refused;
    }
  }
  std::cout << refused;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)(const Words&)> uses{{"network", network},
                                                           {"buffers", buffers},
                                                           {"executors", executors},
                                                           {"fine_tune", fine_tune},
                                                           {"threads", threads},
                                                           {"generators", generators},
                                                           {"train", train},
                                                           {"damage", damage},
                                                           {"copy_parameters", copy_parameters},
                                                           {"load_in_place", load_in_place}};
  std::cout.precision(9);
  uses.at(argv[1])(Words(argv + 2, argv + argc));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
