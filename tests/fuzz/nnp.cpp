// Builds and runs the networks of a model file with nbla_utils. An input is the file's message, in binary.
#include "nbla_utils/nnp.hpp"

#include "core/function_ref.hpp"
#include "nbla/nnabla.pb.h"
#include "nnp_mutator.hpp"

namespace nbla::fuzz {
namespace {

constexpr int64_t most_elements = 1 << 14;

void attempt(core::FunctionRef<void()> step) {
  try {
    step();
  } catch (const Exception&) {
  } catch (const std::bad_alloc&) {
  }
}

// A right network can have billions of elements, which take long to compute. Asking for a variable makes it
// persistent, so this asks a copy of the model.
bool is_small(const proto::NNablaProtoBuf& message, const std::string& bytes) {
  utils::nnp::Nnp copy(Context{});
  attempt([&] { copy.add(bytes.data(), bytes.size()); });
  int64_t largest = 0;
  for (const proto::Network& declared : message.network()) {
    attempt([&] {
      const auto network = copy.get_network(declared.name());
      for (const proto::Variable& variable : declared.variable()) {
        attempt([&] {
          largest = std::max<int64_t>(largest, network->get_variable(variable.name())->variable()->size());
        });
      }
    });
  }
  return largest <= most_elements;
}

void execute(utils::nnp::Executor& executor, int batch_size, bool runs) {
  executor.set_batch_size(batch_size);
  for (const auto& input : executor.get_data_variables()) {
    if (input.variable->variable()->size() > most_elements) return;
    input.variable->variable()->data()->fill(1);
  }
  for (const auto& output : executor.get_output_variables()) {
    if (output.variable->variable()->size() > most_elements) return;
  }
  if (runs) executor.execute();
}

// The message must not choose which files are read, nor ask for a long run.
void confine(proto::NNablaProtoBuf& message) {
  for (proto::Dataset& dataset : *message.mutable_dataset()) {
    dataset.set_uri("samples.csv");
    dataset.clear_cache_dir();
    dataset.set_batch_size(std::min<int64_t>(dataset.batch_size(), 100));
  }
  for (proto::Network& network : *message.mutable_network()) {
    for (auto& loop : *network.mutable_repeat_info()) {
      if (loop.times() > 1000 && loop.times() < 1'000'000) loop.set_times(1000);  // More are refused at once.
    }
  }
  for (proto::Executor& executor : *message.mutable_executor())
    executor.set_num_evaluations(std::min<int64_t>(executor.num_evaluations(), 3));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  proto::NNablaProtoBuf message;
  if (!message.ParseFromArray(data, static_cast<int>(size))) return -1;
  confine(message);
  const std::string bytes = message.SerializeAsString();
  utils::nnp::Nnp nnp(Context{});
  attempt([&] { nnp.add(bytes.data(), bytes.size()); });
  const bool runs = is_small(message, bytes);
  for (const std::string& name : nnp.get_executor_names()) {
    for (const int batch_size : {-1, 3}) attempt([&] { execute(*nnp.get_executor(name), batch_size, runs); });
  }
  if (!runs) return 0;
  for (const std::string& name : nnp.get_optimizer_names())
    attempt([&] { nnp.get_optimizer(name)->update(0); });
  for (const std::string& name : nnp.get_monitor_names())
    attempt([&] { nnp.get_monitor(name)->monitor_epoch(); });
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  proto::NNablaProtoBuf message;
  message.ParsePartialFromArray(data, static_cast<int>(size));
  Dice dice(seed);
  MessageMutator(message, dice).mutate();
  return hand_over(message.SerializePartialAsString(), data, size, room);
}

}  // namespace nbla::fuzz
