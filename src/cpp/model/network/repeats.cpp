#include "model/network/repeats.hpp"

#include <algorithm>
#include <set>

namespace nbla::model {
namespace {

using namespace core;

constexpr int max_nesting = 8;
// Of one network, once it is unrolled: its variables and functions, and the size of its message.
constexpr int64_t max_entries = 1'000'000, max_bytes = 256 << 20;

// The current round of each enclosing loop.
using Rounds = std::map<std::string, int64_t>;

bool leads_from_round_to_round(const Declaration& function) {
  return function.type == "RepeatStart" || function.type == "Delay";
}

// Such a function exists once for all rounds of the loop that it controls.
bool leads_in_or_out(const Declaration& function) {
  return function.type == "RepeatEnd" || function.type == "RecurrentInput" ||
         function.type == "RecurrentOutput";
}

std::string numbered(const std::string& name, const Names& loops, const Rounds& rounds) {
  std::string result = name;
  for (const std::string& loop : loops) {
    require_valid(rounds.contains(loop), "'{}' is used outside its loop '{}'", name, loop);
    const std::string mark = "{" + loop + "}", index = core::format("[{}]", rounds.at(loop));
    result = result.find(mark) == result.npos ? result + "_" + loop + index : replaced(result, mark, index);
  }
  return result;
}

class Unroller {
 public:
  explicit Unroller(const Declarations& network) : times_(network.rounds) {
    for (const Declaration& variable : network.variables) {
      count(variable);
      if (!variable.loops.empty()) loops_[variable.name] = variable.loops;
    }
    for (const Declaration& function : network.functions) count(function);
    require_valid(entries_ <= max_entries && bytes_ <= max_bytes,
                  "its repeats make {} variables and functions of {} bytes; the limits are {} and {}",
                  static_cast<int64_t>(std::min(entries_, 1e18)),
                  static_cast<int64_t>(std::min(bytes_, 1e18)), max_entries, max_bytes);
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
    return names_in({variable}, rounds_of(loops_of(variable)));
  }

  // Turns the copy of a function for `rounds` into an ordinary function.
  void connect(Declaration& function, const Rounds& rounds) const {
    const std::string& loop = function.controlled_loop;
    std::vector<Rounds> reads{rounds}, writes{rounds};
    if (leads_from_round_to_round(function)) {
      require_valid(function.inputs.size() == 2 && rounds.contains(loop),
                    "the {} '{}' needs two inputs and the repeat_id '{}'", function.type, function.name,
                    loop);
      const bool is_first = rounds.at(loop) == 0;
      function.inputs.erase(function.inputs.begin() + (is_first == (function.type == "RepeatStart")));
      if (!is_first) --reads[0][loop];
      function.type = "Identity";
    } else if (function.type == "RepeatEnd") {
      reads[0][loop] = times_.at(loop) - 1;
      function.type = "Identity";
    } else if (function.type == "RecurrentInput") {
      writes = rounds_of({loop}, rounds);
      function.type = "Split";
    } else if (function.type == "RecurrentOutput") {
      reads = rounds_of({loop}, rounds);
      function.type = "Stack";
    }
    function.inputs = names_in(function.inputs, reads);
    function.outputs = names_in(function.outputs, writes);
  }

 private:
  void count(const Declaration& entry) {
    require_valid(std::ssize(entry.loops) <= max_nesting, "'{}' is in more than {} loops, which is the limit",
                  entry.name, max_nesting);
    std::set<std::string> loops(entry.loops.begin(), entry.loops.end());
    require_valid(loops.size() == entry.loops.size(), "'{}' lists a repeat_id twice", entry.name);
    if (leads_from_round_to_round(entry) || leads_in_or_out(entry)) loops.insert(entry.controlled_loop);
    double copies = 1;
    for (const std::string& loop : loops) {
      require_valid(times_[loop] > 0, "'{}' needs a repeat_info for '{}', with times above 0", entry.name,
                    loop);
      copies *= times_[loop];
    }
    entries_ += copies;
    bytes_ += copies * entry.bytes;
  }

  const Names& loops_of(const std::string& variable) const {
    static const Names none;
    const auto found = loops_.find(variable);
    return found == loops_.end() ? none : found->second;
  }

  Names names_in(const Names& variables, const std::vector<Rounds>& all) const {
    Names names;
    for (const Rounds& rounds : all) {
      for (const std::string& name : variables) names.push_back(numbered(name, loops_of(name), rounds));
    }
    return names;
  }

  Rounds times_;
  std::unordered_map<std::string, Names> loops_;  // by variable
  double entries_ = 0, bytes_ = 0;                // an integer could overflow
};

Declaration& add_copy(std::vector<Declaration>& entries, const Declaration& entry, std::string name) {
  Declaration& copy = entries.emplace_back(entry);
  copy.name = std::move(name);
  copy.loops.clear();
  return copy;
}

}  // namespace

Declarations unrolled(const Declarations& network) {
  const Unroller unroller(network);
  Declarations plain;
  for (const Declaration& variable : network.variables) {
    for (const Rounds& rounds : unroller.rounds_of(variable.loops))
      add_copy(plain.variables, variable, numbered(variable.name, variable.loops, rounds));
  }
  for (const Declaration& function : network.functions) {
    Names loops = function.loops;
    if (leads_in_or_out(function)) std::erase(loops, function.controlled_loop);
    for (const Rounds& rounds : unroller.rounds_of(loops))
      unroller.connect(add_copy(plain.functions, function, numbered(function.name, loops, rounds)), rounds);
  }
  std::set<std::string> taken;
  for (int position = 0; Declaration& function : plain.functions) {
    while (function.name.empty() || !taken.insert(function.name).second)
      function.name = core::format("{}#{}", function.name.empty() ? function.type : function.name, position);
    ++position;
  }
  return plain;
}

std::vector<Names> names_in_every_round(const Declarations& network, const Names& variables) {
  const Unroller unroller(network);
  std::vector<Names> copies;
  int64_t count = 0;
  for (const std::string& variable : variables) {
    count += std::ssize(copies.emplace_back(unroller.copies_of(variable)));
    require_valid(count <= max_entries, "it lists more than {} parameters", max_entries);
  }
  return copies;
}

}  // namespace nbla::model
