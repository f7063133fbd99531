// The program that `nbla compile` joins a model to. It finds the model at the end of its own file.
#include <charconv>
#include <chrono>
#include <cstdio>
#include <map>

#include "core/system_calls.hpp"
#include "core/thread_pool.hpp"
#include "io/npy.hpp"
#include "model/narrowing.hpp"
#include "runtime/session.hpp"

namespace nbla::model {
namespace {

using Clock = std::chrono::steady_clock;
using Words = std::vector<std::string>;

constexpr const char* usage = R"(usage: {} IN.npy... [-o OUT.npy]...
       {} --info | --bench [IN.npy... | --size NAME=N...]

Runs the model in this program on a .npy file for each input, in the order that --info shows.

  -o, --output FILE   once for each output. Given once for several, it writes FILE_0.npy and so on.
                      Without it, the outputs are printed
  --info              show the inputs, the outputs, the memory and the precision
  --bench             time the model, on zeros if no inputs are given
  --runs COUNT        for --bench; by default it takes about a second
  --size NAME=N       a free size, for --info and --bench without inputs
  -b, --batch-size N  the same for the first free size

NAME=FILE gives an input, or picks an output, by its name. NBLA_NUM_THREADS limits the threads.
)";

struct Request {
  Words inputs, outputs;
  bool help = false, info = false, bench = false;
  int64_t batch_size = 0, runs = 0;
  std::map<std::string, int64_t> sizes;
};

struct UsageError {
  std::string message;
};

void require_usage(bool condition, const std::string& message) {
  if (!condition) throw UsageError{message};
}

void print(const std::string& text) { core::write_text(stdout, text); }

int64_t parse_count(const std::string& text, const std::string& flag, int64_t least = 1) {
  constexpr int64_t most = 100'000'000;
  int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  require_usage(error == std::errc() && !*end && count >= least && count <= most,
                core::format("{} must be a whole number from {} to {}, got '{}'", flag, least, most, text));
  return count;
}

Request parse(const Words& words) {
  Request request;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const size_t equals = word->starts_with("--") ? word->find('=') : word->npos;
    const std::string flag = word->substr(0, equals);
    const auto value = [&] {
      if (equals != word->npos) return word->substr(equals + 1);
      require_usage(word + 1 != words.end(), flag + " needs a value");
      return *++word;
    };
    const auto once = [&](bool was_given) { require_usage(!was_given, flag + " is given twice"); };
    if (*word == "--") {
      request.inputs.insert(request.inputs.end(), word + 1, words.end());
      break;
    } else if (*word == "-h" || *word == "--help") {
      request.help = true;
    } else if (*word == "--info") {
      once(request.info);
      request.info = true;
    } else if (*word == "--bench") {
      once(request.bench);
      request.bench = true;
    } else if (flag == "-o" || flag == "--output") {
      request.outputs.push_back(value());
    } else if (flag == "-b" || flag == "--batch-size" || flag == "--batch_size") {
      once(request.batch_size != 0);
      request.batch_size = parse_count(value(), flag);
    } else if (flag == "--size") {
      const std::string text = value(), name = text.substr(0, text.rfind('='));
      require_usage(name != text, core::format("--size takes NAME=N, got '{}'", text));
      const int64_t size = parse_count(text.substr(name.size() + 1), name, 0);
      require_usage(request.sizes.emplace(name, size).second, name + " is given twice");
    } else if (flag == "--runs") {
      once(request.runs != 0);
      request.runs = parse_count(value(), flag);
    } else {
      require_usage(!word->starts_with('-'), core::format("there is no option {}", *word));
      request.inputs.push_back(*word);
    }
  }
  const bool takes_sizes = request.inputs.empty() && (request.info || request.bench);
  require_usage(request.batch_size == 0 || takes_sizes,
                "--batch-size is for --info and --bench without inputs; otherwise the inputs decide it");
  require_usage(request.sizes.empty() || takes_sizes,
                "--size is for --info and --bench without inputs; otherwise the inputs decide it");
  require_usage(request.runs == 0 || request.bench, "--runs is for --bench");
  return request;
}

std::string names_of(const std::vector<Port>& ports) {
  std::string names;
  for (const Port& port : ports) names += (names.empty() ? "" : ", ") + port.name;
  return names;
}

// The file of each port, or an empty name. NAME=FILE goes to that port, and the rest fill the others in
// order.
Words assign_files(const Words& words, const std::vector<Port>& ports, const char* kind) {
  require_usage(words.size() <= ports.size(),
                core::format("the model has {} {} ({}), got {} files", ports.size(), kind, names_of(ports),
                             words.size()));
  Words files(ports.size()), unnamed;
  for (const std::string& word : words) {
    const auto port =
        std::ranges::find_if(ports, [&](const Port& p) { return word.starts_with(p.name + "="); });
    const std::string file = port == ports.end() ? word : word.substr(port->name.size() + 1);
    require_usage(!file.empty(), "a file name is empty");
    std::string& place = port == ports.end() ? unnamed.emplace_back() : files[port - ports.begin()];
    if (!place.empty()) throw UsageError{core::format("'{}' is given twice", port->name)};
    place = file;
  }
  for (const std::string& file : unnamed) *std::ranges::find(files, "") = file;
  return files;
}

std::vector<Tensor> load_inputs(const Words& words, const std::vector<Port>& ports) {
  require_usage(words.size() == ports.size(),
                core::format("expected a .npy file for each of the inputs ({}), got {}", names_of(ports),
                             words.size()));
  std::vector<Tensor> arrays;
  for (const std::string& file : assign_files(words, ports, "inputs")) arrays.push_back(io::load_npy(file));
  return arrays;
}

Words output_files(const Words& words, const std::vector<Port>& ports) {
  Words files = assign_files(words, ports, "outputs");
  if (words.size() == 1 && ports.size() > 1 && files[0] == words[0]) {
    const std::string stem = words[0].substr(0, words[0].size() - (words[0].ends_with(".npy") ? 4 : 0));
    for (size_t i = 0; i < files.size(); ++i) files[i] = core::format("{}_{}.npy", stem, i);
  }
  for (const std::string& file : files) {
    require_usage(file.empty() || file == "/dev/null" || std::ranges::count(files, file) == 1,
                  core::format("two outputs would be written to '{}'", file));
  }
  return files;
}

// A line for each row along the last axis.
void print_array(const std::string& name, const View& array) {
  print(core::format("{}: {} {}\n", name, array.dtype, array.shape));
  const int64_t count = array.shape.count(), row = array.shape.empty() ? 1 : array.shape.back();
  visit_dtype(array.dtype, [&]<class T>(T) {
    using Printed = std::conditional_t<std::is_integral_v<T>, T, double>;
    for (int64_t i = 0; i < count; ++i)
      print(core::to_text(convert<Printed>(array.data<T>()[i])) + ((i + 1) % row == 0 ? "\n" : " "));
  });
}

double megabytes(int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

Sizes requested_sizes(const Request& request, const ModelGraph& model) {
  Sizes sizes = model.example_sizes();
  for (const auto& [name, size] : request.sizes) {
    const int k = static_cast<int>(std::ranges::find(model.free_sizes, name, &FreeSize::name) -
                                   model.free_sizes.begin());
    require_usage(model.is_in_an_input(k), core::format("the model has no free size '{}'", name));
    require_usage(k > 0 || request.batch_size == 0, name + " is given twice");
    sizes[k] = size;
  }
  require_usage(request.batch_size == 0 || model.is_in_an_input(0), "the model's batch size is fixed");
  if (request.batch_size) sizes[0] = request.batch_size;
  return sizes;
}

// With a line for each step that reads weights, if any are rounded.
void print_precisions(const Variant& variant) {
  const std::vector<WeightedNode> nodes = weighted_nodes(variant);
  if (std::ranges::all_of(nodes,
                          [](const WeightedNode& node) { return node.precision == Precision::float32; }))
    return print("weights  float32\n");
  for (const auto& [function, weights, precision] : nodes)
    print(core::format("weights  {} {}: {}\n", function, weights, precision_name(precision)));
}

void print_info(Session& session, std::span<const View> inputs) {
  const ModelGraph& model = session.graph();
  Sizes sizes;
  model.find_sizes(inputs, sizes);
  const Session::Memory memory = session.memory_for(sizes);
  for (const Port& port : model.inputs)
    print(core::format("input    {}: {}\n", port.name, model.describe(port)));
  for (const Port& port : model.outputs)
    print(core::format("output   {}: {}\n", port.name, model.describe(port)));
  std::string names, values;
  for (int k = 0; k < std::ssize(sizes); ++k) {
    if (!model.is_in_an_input(k)) continue;
    values += core::format("{}{} = {}", names.empty() ? " at " : ", ", model.free_sizes[k].name, sizes[k]);
    names += (names.empty() ? "" : ", ") + model.free_sizes[k].name;
  }
  print(core::format("sizes    {}\n", names.empty() ? "fixed" : names));
  std::printf("memory   %.3f MB of weights, %.3f MB to work in", megabytes(memory.weights),
              megabytes(memory.working));
  print(values + (memory.is_whole ? "\n" : ", until values decide a shape\n"));
  print(core::format("kernels  {}\nthreads  {}\n", active_isa_name(), thread_count()));
  print_precisions(model.variants[0]);
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

void bench(Session& session, std::span<const View> inputs, size_t runs, Clock::time_point started) {
  constexpr double least_milliseconds = 1000;
  const size_t least_runs = runs ? runs : 5, most_runs = runs ? runs : 100'000;
  session.run(inputs);
  const double first = milliseconds_since(started);
  std::vector<double> times;
  times.reserve(most_runs);
  const Clock::time_point begun = Clock::now();
  while (times.size() < least_runs ||
         (times.size() < most_runs && milliseconds_since(begun) < least_milliseconds)) {
    const Clock::time_point start = Clock::now();
    session.run(inputs);
    times.push_back(milliseconds_since(start));
  }
  std::ranges::sort(times);
  std::printf("first    %.3f ms, with loading\n", first);
  std::printf("median   %.4f ms of %zu runs, from %.4f to %.4f\n", times[times.size() / 2], times.size(),
              times.front(), times.back());
}

void serve(const char* program, const Request& request) {
  if (request.help) return print(core::format(usage, program, program));
  const Clock::time_point started = Clock::now();
  Session session(own_program().value_or(program), program);
  const ModelGraph& model = session.graph();
  const Words files = output_files(request.outputs, model.outputs);

  const bool has_inputs = !request.inputs.empty() || !(request.info || request.bench);
  require_usage(has_inputs || request.outputs.empty(), "-o needs inputs");
  const Sizes sizes = requested_sizes(request, model);
  std::vector<Tensor> arrays;
  if (has_inputs) arrays = load_inputs(request.inputs, model.inputs);
  for (size_t i = 0; i < model.inputs.size() && !has_inputs; ++i) {
    const Shape shape = model.inputs[i].shape_at(sizes);
    shape.validate();
    const Tensor zeros = Tensor::filled(shape, model.inputs[i].dtype, 0);
    arrays.push_back(request.bench ? zeros.contiguous() : zeros);
  }
  const std::vector<View> inputs(arrays.begin(), arrays.end());

  if (request.info) print_info(session, inputs);
  if (request.bench) bench(session, inputs, request.runs, started);
  if (request.outputs.empty() && (request.info || request.bench)) return;
  const std::span<const View> results = session.run(inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    if (request.outputs.empty()) print_array(model.outputs[i].name, results[i]);
    if (!files[i].empty()) io::save_npy(files[i], results[i]);
  }
}

}  // namespace
}  // namespace nbla::model

int main(int count, char** arguments) {
  using namespace nbla::model;
  const Words words = nbla::core::program_arguments(count, arguments);
  const std::string program = words.empty() ? "model" : words[0];
  const auto report = [&](const std::string& message) {
    nbla::core::write_text(stderr, program + ": error: " + message + "\n");
  };
  try {
    serve(program.c_str(), parse({words.begin() + !words.empty(), words.end()}));
    NBLA_REQUIRE(std::fflush(stdout) == 0 && !std::ferror(stdout), "cannot write to the standard output");
    return 0;
  } catch (const UsageError& error) {
    report(error.message + " (see --help)");
    return 2;
  } catch (const std::bad_alloc&) {
    std::fprintf(stderr, "%s: error: out of memory\n", program.c_str());
  } catch (const std::exception& error) {
    report(error.what());
  }
  return 1;
}
