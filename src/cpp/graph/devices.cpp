#include "graph/devices.hpp"

#include <atomic>
#include <charconv>
#include <mutex>

#include "core/host.hpp"
#include "core/system_calls.hpp"
#include "graph/plugin.hpp"

namespace nbla::graph {
namespace {

using namespace core;

constexpr const char* installation = "NBLA_CUDA=1 pip install \".[cuda]\"";

// Null if it is not installed. It lies beside the core.
Plugin* load_plugin() {
  const bool emulated = is_switched_on("NBLA_CUDA_EMULATE");
  const std::string path =
      folder_of(own_library().value_or("")) + (emulated ? "libnbla_cuda_emulated.so" : "libnbla_cuda.so");
  if (folder_of(path).empty() || !status_of(path)) {
    NBLA_REQUIRE(!emulated, "NBLA_CUDA_EMULATE is set, but there is no '{}'. It is built by make test-cuda.",
                 path);
    return nullptr;
  }
  std::string reason = "it was built for another version of nbla";
  const auto entry = reinterpret_cast<decltype(&nbla_plugin)>(load_function(path, "nbla_plugin", reason));
  Plugin* const plugin = entry ? entry(Plugin::interface_version) : nullptr;
  NBLA_REQUIRE(plugin, "the CUDA plugin '{}' cannot be loaded: {}. Build it again: {}", path, reason,
               installation);
  return plugin;
}

Plugin* plugin() {
  static Plugin* const loaded = load_plugin();
  return loaded;
}

Plugin::Devices find_devices() {
  if (plugin()) return plugin()->find_devices();
  return {0, core::format("the CUDA plugin is not installed ({} adds it)", installation)};
}

// A search that raises is made again the next time.
const Plugin::Devices& devices() {
  static const Plugin::Devices found = find_devices();
  return found;
}

std::vector<std::atomic<ops::Accelerator*>>& started() {
  static auto& slots = *new std::vector<std::atomic<ops::Accelerator*>>(devices().count);
  return slots;
}
std::atomic<bool> any_started = false;

void do_without_gpu() {
  NBLA_REQUIRE(!is_switched_on("NBLA_REQUIRE_GPU"),
               "a GPU context was asked for and NBLA_REQUIRE_GPU is set, but there is no GPU to use: {}",
               devices().absence);
  static std::atomic<bool> has_warned = false;
  if (has_warned.exchange(true)) return;
  log_warning(
      core::format("A GPU context was asked for, but there is no GPU to use: {}. So this program runs on the "
                   "CPU. Set NBLA_REQUIRE_GPU=1 to make that an error.",
                   devices().absence));
}

std::optional<int> gpu_number(const Context& context) {
  if (context.backend.empty()) return std::nullopt;
  const std::string_view kind = std::string_view(context.backend[0]).substr(0, context.backend[0].find(':'));
  if (kind != "cuda" && kind != "cudnn") return std::nullopt;
  if (devices().count == 0) {
    do_without_gpu();
    return std::nullopt;
  }
  const std::string_view text = context.device_id;
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_number = text.empty() || (error == std::errc() && end == text.data() + text.size());
  NBLA_REQUIRE(is_number && number >= 0 && number < devices().count,
               "device_id must be the number of a GPU, from 0 to {} here, got '{}'", devices().count - 1,
               text);
  return number;
}

}  // namespace

bool uses_gpu(const Context& context) { return gpu_number(context).has_value(); }

ops::Accelerator* device_for(const Context& context) {
  const std::optional<int> number = gpu_number(context);
  if (!number) return nullptr;
  std::atomic<ops::Accelerator*>& device = started()[*number];
  if (device) return device;
  // The host's lock goes first: a thread that holds this mutex must never wait for it.
  const KernelScope unlocked(INT64_MAX);
  static std::mutex starting;
  const std::lock_guard lock(starting);
  if (!device) device = &plugin()->start(*number);
  any_started = true;
  return device;
}

int gpu_count() { return devices().count; }

std::vector<ops::Accelerator*> started_devices() {
  std::vector<ops::Accelerator*> result;
  if (!any_started) return result;
  for (ops::Accelerator* const device : started()) {
    if (device) result.push_back(device);
  }
  return result;
}

std::vector<std::string> gpu_report() {
  if (plugin()) return plugin()->report();
  return {core::format("CUDA plugin: not installed. With nvcc on the PATH, this adds it: {}", installation)};
}

}  // namespace nbla::graph
