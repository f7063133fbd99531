#include "utils/network/repeats.hpp"

#include <map>
#include <optional>
#include <set>

#include "utils/files/text.hpp"

namespace nbla::utils {
namespace {

constexpr int max_nesting = 8;
// Of one network, once it is unrolled: its variables and functions, and the size of its message.
constexpr int64_t max_entries = 1'000'000, max_bytes = 256 << 20;

// The current round of each enclosing loop.
using Rounds = std::map<std::string, int64_t>;

// The loop that a function controls.
std::optional<std::string> loop_of(const proto::Function& function) {
  const std::string& type = function.type();
  if (type == "RepeatStart" || type == "RepeatEnd") return function.repeat_param().repeat_id();
  if (type == "Delay" || type == "RecurrentInput" || type == "RecurrentOutput")
    return function.recurrent_param().repeat_id();
  return std::nullopt;
}

// The others that control a loop exist once for all of its rounds.
bool leads_from_round_to_round(const proto::Function& function) {
  return function.type() == "RepeatStart" || function.type() == "Delay";
}

template <class Entry>
Names loops_around(const Entry& entry) {
  return {entry.repeat_id().begin(), entry.repeat_id().end()};
}

std::string numbered(const std::string& name, const Names& loops, const Rounds& rounds) {
  std::string result = name;
  for (const std::string& loop : loops) {
    NBLA_REQUIRE(rounds.contains(loop), "'{}' is used outside its loop '{}'", name, loop);
    const std::string mark = "{" + loop + "}", index = core::format("[{}]", rounds.at(loop));
    result = result.find(mark) == result.npos ? result + "_" + loop + index : replaced(result, mark, index);
  }
  return result;
}

class Unroller {
 public:
  explicit Unroller(const proto::Network& network) {
    for (const proto::RepeatInfo& info : network.repeat_info()) times_[info.id()] = info.times();
    for (const proto::Variable& variable : network.variable()) {
      count(variable, std::nullopt);
      if (!variable.repeat_id().empty()) loops_[variable.name()] = loops_around(variable);
    }
    for (const proto::Function& function : network.function()) count(function, loop_of(function));
    NBLA_REQUIRE(entries_ <= max_entries && bytes_ <= max_bytes,
                 "its repeats make {} variables and functions of {} bytes; the limits are {} and {}",
                 core::convert<int64_t>(std::min(entries_, 1e18)),
                 core::convert<int64_t>(std::min(bytes_, 1e18)), max_entries, max_bytes);
  }

  // With the last loop innermost.
  std::vector<Rounds> rounds_of(const Names& loops, const Rounds& outer = {}) const {
    std::vector<Rounds> all{outer};
    for (const std::string& loop : loops) {
      std::vector<Rounds> finer;
      for (const Rounds& rounds : all) {
        for (int64_t round = 0; round < times_.at(loop); ++round) finer.emplace_back(rounds)[loop] = round;
      }
      all = std::move(finer);
    }
    return all;
  }

  Names copies_of(const std::string& variable) const {
    Names names;
    for (const Rounds& rounds : rounds_of(loops_of(variable)))
      names.push_back(numbered(variable, loops_of(variable), rounds));
    return names;
  }

  // Turns the copy of a function for `rounds` into an ordinary function.
  void connect(proto::Function& function, const Rounds& rounds) const {
    std::vector<Rounds> reads{rounds}, writes{rounds};
    if (const auto loop = loop_of(function)) {
      const int64_t axis = function.recurrent_param().axis();
      if (leads_from_round_to_round(function)) {
        NBLA_REQUIRE(function.input_size() == 2 && rounds.contains(*loop),
                     "the {} '{}' needs two inputs and the repeat_id '{}'", function.type(), function.name(),
                     *loop);
        const bool is_first = rounds.at(*loop) == 0;
        function.mutable_input()->DeleteSubrange(is_first == (function.type() == "RepeatStart"), 1);
        if (!is_first) --reads[0][*loop];
        function.set_type("Identity");
      } else if (function.type() == "RepeatEnd") {
        reads[0][*loop] = times_.at(*loop) - 1;
        function.set_type("Identity");
      } else if (function.type() == "RecurrentInput") {
        writes = rounds_of({*loop}, rounds);
        function.set_type("Split");
        function.mutable_split_param()->set_axis(axis);
      } else {
        reads = rounds_of({*loop}, rounds);
        function.set_type("Stack");
        function.mutable_stack_param()->set_axis(axis);
      }
    }
    number(*function.mutable_input(), reads);
    number(*function.mutable_output(), writes);
    function.clear_repeat_param();
    function.clear_recurrent_param();
  }

 private:
  template <class Entry>
  void count(const Entry& entry, const std::optional<std::string>& controlled) {
    NBLA_REQUIRE(entry.repeat_id_size() <= max_nesting, "'{}' is in more than {} loops, which is the limit",
                 entry.name(), max_nesting);
    std::set<std::string> loops(entry.repeat_id().begin(), entry.repeat_id().end());
    NBLA_REQUIRE(std::ssize(loops) == entry.repeat_id_size(), "'{}' lists a repeat_id twice", entry.name());
    if (controlled) loops.insert(*controlled);
    double copies = 1;
    for (const std::string& loop : loops) {
      NBLA_REQUIRE(times_[loop] > 0, "'{}' needs a repeat_info for '{}', with times above 0", entry.name(),
                   loop);
      copies *= times_[loop];
    }
    entries_ += copies;
    bytes_ += copies * entry.ByteSizeLong();
  }

  const Names& loops_of(const std::string& variable) const {
    static const Names none;
    const auto found = loops_.find(variable);
    return found == loops_.end() ? none : found->second;
  }

  void number(Entries<std::string>& variables, const std::vector<Rounds>& all) const {
    Entries<std::string> names;
    for (const Rounds& rounds : all) {
      for (const std::string& name : variables) names.Add(numbered(name, loops_of(name), rounds));
    }
    variables.Swap(&names);
  }

  std::unordered_map<std::string, int64_t> times_;
  std::unordered_map<std::string, Names> loops_;  // by variable
  double entries_ = 0, bytes_ = 0;                // an integer could overflow
};

template <class Entry>
Entry& add_copy(Entries<Entry>& entries, const Entry& entry, const std::string& name) {
  Entry& copy = *entries.Add() = entry;
  copy.clear_repeat_id();
  copy.set_name(name);
  return copy;
}

}  // namespace

proto::Network unroll(const proto::Network& network) {
  const Unroller unroller(network);
  proto::Network plain;
  plain.set_name(network.name());
  plain.set_batch_size(network.batch_size());
  for (const proto::Variable& variable : network.variable()) {
    const Names loops = loops_around(variable);
    for (const Rounds& rounds : unroller.rounds_of(loops))
      add_copy(*plain.mutable_variable(), variable, numbered(variable.name(), loops, rounds));
  }
  for (const proto::Function& function : network.function()) {
    Names loops = loops_around(function);
    if (const auto own = loop_of(function); own && !leads_from_round_to_round(function))
      std::erase(loops, *own);
    for (const Rounds& rounds : unroller.rounds_of(loops))
      unroller.connect(
          add_copy(*plain.mutable_function(), function, numbered(function.name(), loops, rounds)), rounds);
  }
  return plain;
}

Entries<proto::ParameterVariable> for_every_round(const Entries<proto::ParameterVariable>& entries,
                                                  const proto::Network& network) {
  const Unroller unroller(network);
  Entries<proto::ParameterVariable> expanded;
  for (const proto::ParameterVariable& entry : entries) {
    for (const std::string& name : unroller.copies_of(entry.variable_name()))
      (*expanded.Add() = entry).set_variable_name(name);
    NBLA_REQUIRE(expanded.size() <= max_entries, "it lists more than {} parameters", max_entries);
  }
  return expanded;
}

void expand_loops(proto::NNablaProtoBuf& model) {
  for (proto::Network& network : *model.mutable_network()) {
    if (network.repeat_info().empty()) continue;
    const auto expand = [&](auto& sections) {
      for (auto& section : sections) {
        if (section.network_name() != network.name()) continue;
        *section.mutable_parameter_variable() = for_every_round(section.parameter_variable(), network);
      }
    };
    about("network '" + network.name() + "'", [&] {
      expand(*model.mutable_optimizer());
      expand(*model.mutable_executor());
      network = unroll(network);
    });
  }
}

}  // namespace nbla::utils
