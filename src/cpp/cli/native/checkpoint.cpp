#include "cli/native/checkpoint.hpp"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/message_differencer.h>

#include <charconv>
#include <cmath>
#include <iostream>

#include "io/file.hpp"
#include "utils/data/numbers.hpp"
#include "utils/files/bytes.hpp"
#include "utils/files/text.hpp"

namespace nbla::native {
namespace {

using namespace utils;
using google::protobuf::Value;

constexpr const char* member = "training_state.json";
constexpr std::string_view name_start = "results_current_";

std::optional<int64_t> epoch_of(const fs::path& path) {
  const std::string stem = path.stem();
  if (path.extension() != ".nnp" || !stem.starts_with(name_start)) return std::nullopt;
  return whole_number(stem.substr(name_start.size()));
}

// With a decimal point and no exponent, since YAML 1.1 takes 1e-05 for text.
std::string number_text(double value, const char* nan, const char* infinity) {
  if (!std::isfinite(value))
    return std::isnan(value) ? nan : core::format("{}{}", value < 0 ? "-" : "", infinity);
  char digits[400];
  const std::string text(digits,
                         std::to_chars(digits, std::end(digits), value, std::chars_format::fixed).ptr);
  return text.find('.') == text.npos ? text + ".0" : text;
}

std::string json_number(double value) { return number_text(value, "NaN", "Infinity"); }

std::string json_text(const std::string& text) {
  Value value;
  value.set_string_value(text);
  std::string json;
  NBLA_REQUIRE(google::protobuf::util::MessageToJsonString(value, &json).ok(), "the name '{}' is not Unicode",
               text);
  return json;
}

template <class Items, class Write>
std::string json_object(const Items& items, const Write& write) {
  std::string json;
  for (const auto& [key, item] : items)
    json += core::format("{}{}: {}", json.empty() ? "" : ", ", json_text(core::to_text(key)), write(item));
  return "{" + json + "}";
}

std::string as_json(const RunState& state) {
  const auto position = [](const DataIterator::State& at) {
    return core::format(R"({"batches": {}, "batch_size": {}, "size": {}, "order": {}})", at.batches,
                        at.batch_size, at.size, at.order);
  };
  const auto values = [](const Named<double>& epoch) { return json_object(epoch, json_number); };
  return core::format(
      R"({"seed": {}, "epoch": {}, "iteration": {}, "draws": {}, "iterators": {}, "best_error": {}, "history": {}, "param": {}})",
      state.seed, state.epoch, state.iteration, state.draws, json_object(state.iterators, position),
      state.best_error ? json_number(*state.best_error) : "null", json_object(state.history, values),
      state.param ? core::to_text(*state.param) : "null");
}

// JSON has no words for NaN and infinity, so Python's become texts.
Value parse_json(std::string json) {
  for (const std::string word : {"NaN", "Infinity", "-Infinity"}) {
    for (const char* after : {",", "}"})
      json = replaced(json, "\": " + word + after, "\": \"" + word + "\"" + after);
  }
  Value value;
  NBLA_REQUIRE(google::protobuf::util::JsonStringToMessage(json, &value).ok(), "it is not JSON");
  return value;
}

std::map<std::string, Value> members(const Value& object) {
  NBLA_REQUIRE(object.has_struct_value(), "expected an object");
  return {object.struct_value().fields().begin(), object.struct_value().fields().end()};
}

double number(const Value& value) {
  if (value.kind_case() == Value::kNumberValue) return value.number_value();
  const std::optional<double> special = Readings(value.string_value()).with_point;
  NBLA_REQUIRE(special, "expected a number");
  return *special;
}

int64_t count(const Value& value, double limit = 0x1p53) {
  const double found = number(value);
  NBLA_REQUIRE(found >= 0 && found < limit && found == std::floor(found), "a count is not a whole number");
  return found;
}

RunState from_json(const std::string& json) {
  auto fields = members(parse_json(json));
  RunState state{uint32_t(count(fields["seed"], 0x1p32)), count(fields["epoch"]), count(fields["iteration"]),
                 count(fields["draws"])};
  for (const auto& [key, position] : members(fields["iterators"])) {
    auto at = members(position);
    state.iterators[key] = {count(at["batches"]), count(at["batch_size"]), count(at["size"]),
                            count(at["order"])};
  }
  if (fields.contains("ranks")) state.ranks = count(fields["ranks"]);
  if (fields["param"].kind_case() == Value::kNumberValue) state.param = count(fields["param"], 0x1p32);
  if (fields["best_error"].kind_case() != Value::kNullValue) state.best_error = number(fields["best_error"]);
  for (const auto& [key, values] : members(fields["history"])) {
    const std::optional<int64_t> epoch = whole_number(key);
    NBLA_REQUIRE(epoch, "an epoch is not a whole number");
    state.history[*epoch]["cost"] = NAN;  // It comes first.
    for (const auto& [name, value] : members(values)) state.history[*epoch][name] = number(value);
  }
  return state;
}

bool is_identifier(const std::string& name) {
  const auto fits = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return !name.empty() && std::ranges::all_of(name, fits) && !std::isdigit(name[0]);
}

bool is_among(const fs::path& path, const Names& files) {
  std::error_code ignored;
  return std::ranges::any_of(files,
                             [&](const std::string& file) { return fs::equivalent(file, path, ignored); });
}

template <class Entry>
bool are_equal(const Entries<Entry>& a, const Entries<Entry>& b) {
  return std::ranges::equal(a, b, [](const Entry& x, const Entry& y) {
    return google::protobuf::util::MessageDifferencer::Equivalent(x, y);
  });
}

}  // namespace

std::vector<fs::path> checkpoints(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (epoch_of(path)) paths.push_back(path);
  }
  std::ranges::sort(
      paths, {}, [](const fs::path& path) { return std::pair(fs::last_write_time(path), *epoch_of(path)); });
  return paths;
}

std::optional<uint32_t> param_checksum(const std::optional<std::string>& param, const fs::path& folder) {
  if (!param || !fs::is_regular_file(*param) || fs::canonical(*param).parent_path() == fs::canonical(folder))
    return std::nullopt;
  return crc32(read_file(*param));
}

void set_aside(const fs::path& folder, const Names& keep) {
  const std::vector<fs::path> found = checkpoints(folder);
  if (found.empty()) return;
  int number = 1;
  const auto aside = [&] { return folder / core::format("earlier_run_{}", number); };
  while (fs::exists(aside())) ++number;
  fs::create_directory(aside());
  const auto copy = [&](const fs::path& path) {
    fs::copy_file(path, aside() / path.filename());
    fs::last_write_time(aside() / path.filename(), fs::last_write_time(path));
  };
  for (const fs::path& path : found) {
    if (is_among(path, keep)) {
      copy(path);
    } else {
      fs::rename(path, aside() / path.filename());
    }
  }
  for (const char* name : {"results.nnp", "monitoring_report.yml"}) {
    if (fs::exists(folder / name)) copy(folder / name);
  }
  std::cout << "The results of an earlier run are kept in " << aside().string() << '\n';
}

void require_same_run(const fs::path& path, const ModelContent& checkpoint,
                      const proto::NNablaProtoBuf& message, std::optional<uint32_t> seed,
                      std::optional<uint32_t> param, const RunState& state) {
  if (!checkpoint.attachments.find(member)) return;  // nnabla wrote it, and may have reworded the model.
  const auto require = [&](bool is_same, const char* part) {
    NBLA_REQUIRE(
        is_same,
        "'{}' belongs to a run with another {}. Leave out -r for a new run, and pass the checkpoint as "
        "--param to start that from its weights",
        path.string(), part);
  };
  const proto::NNablaProtoBuf& saved = checkpoint.message;
  require(are_equal(saved.network(), message.network()), "network");
  require(are_equal(saved.optimizer(), message.optimizer()), "optimizer");
  require(are_equal(saved.dataset(), message.dataset()), "dataset");
  require(saved.training_config().iter_per_epoch() == message.training_config().iter_per_epoch(),
          "iter_per_epoch");
  require(!seed || *seed == state.seed, "seed");
  require(!param || !state.param || *param == *state.param, "--param");
}

// A checkpoint is an ordinary .nnp with one more member, so that one rename commits all of it.
void save_checkpoint(const fs::path& folder, ModelContent model, const RunState& state, const Names& keep) {
  const fs::path path = folder / core::format("{}{}.nnp", name_start, state.epoch);
  model.attachments[member] = as_json(state);
  model.save(path);
  for (const fs::path& other : checkpoints(folder)) {
    if (other != path && !is_among(other, keep)) fs::remove(other);
  }
}

RunState state_of(const fs::path& path, const ModelContent& checkpoint, uint32_t seed,
                  int64_t iterations_per_epoch) {
  RunState state{seed, *epoch_of(path)};
  if (const std::string* json = checkpoint.attachments.find(member)) {
    state = about(core::format("cannot resume from '{}': {} is damaged", path.string(), member),
                  [&] { return from_json(*json); });
    if (state.ranks == 1) return state;
  }
  std::cout << path.filename().string()
            << " holds no position in the data for one process, so the data sets start afresh\n";
  state.iterators = {};
  state.iteration = state.epoch * iterations_per_epoch;
  return state;
}

void write_report(const fs::path& folder, const RunState& state) {
  std::string text;
  for (const auto& [epoch, values] : state.history) {
    text += core::format("{}:\n", epoch);
    for (const auto& [name, value] : values)
      text += core::format("  {}: {}\n", is_identifier(name) ? name : json_text(name),
                           number_text(value, ".nan", ".inf"));
  }
  io::write_file(folder / "monitoring_report.yml", {text});
}

}  // namespace nbla::native
