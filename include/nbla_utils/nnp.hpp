// Model files in C++ programs: .nnp, .nntxt, .protobuf and .h5. See docs/cpp.md.
//
// Errors are nbla::Exception. An Nnp may be used by several threads at once; each thing that it gives out,
// by one thread at a time. Those things share nothing but the parameters, and may outlive the Nnp.
#pragma once

#include "nbla/computation_graph/variable.hpp"
#include "nbla/context.hpp"

namespace nbla::utils {

class NetworkGraph;
class Monitoring;
class Optimization;
class Prediction;

namespace nnp {

// A network's variables. A change of the batch size or a replacement builds the graph anew, so get the
// variables afterwards.
class Network {
 public:
  explicit Network(std::shared_ptr<NetworkGraph> graph) : graph_(std::move(graph)) {}

  std::string name() const;
  int batch_size() const;
  // -1 stands for the size in the file.
  void set_batch_size(int batch_size);

  // The functions that read `name` read `variable` instead. The shapes after it, and the batch size, follow.
  void replace_variable(const std::string& name, CgVariablePtr variable);
  // Any input, parameter or computed variable. It is made persistent, so it stays readable after a pass.
  CgVariablePtr get_variable(const std::string& name);

 private:
  std::shared_ptr<NetworkGraph> graph_;
};

// A network with its inputs and outputs, for inference.
class Executor {
 public:
  struct DataVariable {
    std::string variable_name;
    std::string data_name;
    CgVariablePtr variable;
  };
  struct OutputVariable {
    std::string variable_name;
    std::string type;
    std::string data_name;
    CgVariablePtr variable;
  };

  explicit Executor(std::shared_ptr<Prediction> section) : section_(std::move(section)) {}

  std::string name() const;
  std::string network_name() const;
  std::shared_ptr<Network> get_network();
  int batch_size() const;
  void set_batch_size(int batch_size);

  std::vector<DataVariable> get_data_variables();
  std::vector<OutputVariable> get_output_variables();

  // Computes the outputs, as the file's num_evaluations and repeat_evaluation_type say. A generator variable
  // is drawn each time, unless the program has replaced it or written to it.
  void execute();

 private:
  std::shared_ptr<Prediction> section_;
};

// A network with its losses, its solver and its data sets.
class Optimizer {
 public:
  explicit Optimizer(std::shared_ptr<Optimization> section) : section_(std::move(section)) {}

  std::string name() const;
  std::string network_name() const;
  std::string dataset_name() const;  // of the first
  std::shared_ptr<Network> get_network();
  int update_interval() const;

  // Trains on the next batch, and gives its cost. `iter` counts from 0, and decides the learning rate and
  // whether an update is due. Outside the file's start_iter and end_iter it does nothing, and gives 0.
  float update(int iter);

 private:
  std::shared_ptr<Optimization> section_;
};

class Monitor {
 public:
  explicit Monitor(std::shared_ptr<Monitoring> section) : section_(std::move(section)) {}

  std::string name() const;
  std::string network_name() const;
  std::string dataset_name() const;  // of the first
  std::shared_ptr<Network> get_network();

  // The mean value over as many whole batches as the data set holds.
  float monitor_epoch();

 private:
  std::shared_ptr<Monitoring> section_;
};

class TrainingConfig {
 public:
  TrainingConfig(long long max_epoch, long long iter_per_epoch, bool save_best)
      : max_epoch_(max_epoch), iter_per_epoch_(iter_per_epoch), save_best_(save_best) {}

  long long max_epoch() const { return max_epoch_; }
  long long iter_per_epoch() const { return iter_per_epoch_; }
  bool save_best() const { return save_best_; }

 private:
  long long max_epoch_, iter_per_epoch_;
  bool save_best_;
};

// The content of one or more model files. Copies share it. The methods that give a bool give true, or throw.
class Nnp {
 public:
  explicit Nnp(const Context& context);

  // Where names meet, the later file wins; graphs that exist see the new values of their parameters.
  // If it throws, nothing has changed.
  bool add(const std::string& filename);
  // The bytes of a file in any of the formats. They are not needed afterwards.
  bool add(const void* buffer, size_t size);

  std::vector<std::string> get_network_names() const;
  std::vector<std::string> get_executor_names() const;
  std::vector<std::string> get_optimizer_names() const;
  std::vector<std::string> get_monitor_names() const;

  // Each call gives a new one, with variables of its own.
  std::shared_ptr<Network> get_network(const std::string& name);
  std::shared_ptr<Executor> get_executor(const std::string& name);
  std::shared_ptr<Optimizer> get_optimizer(const std::string& name);
  std::shared_ptr<Monitor> get_monitor(const std::string& name);
  std::shared_ptr<TrainingConfig> get_training_config() const;

  // All of them, as a solver's set_parameters takes them.
  std::vector<std::pair<std::string, VariablePtr>> get_parameters();
  // The suffix tells the format. An .nnp also gets the networks and the other sections.
  bool save_parameters(const std::string& filename);

 private:
  struct Content;
  std::shared_ptr<Content> content_;
};

}  // namespace nnp
}  // namespace nbla::utils
