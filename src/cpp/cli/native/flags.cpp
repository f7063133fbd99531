#include "cli/native/flags.hpp"

#include <getopt.h>

#include <algorithm>
#include <charconv>

namespace nbla::native {
namespace {

constexpr Flag help_flag{'h', "help", nullptr, "show this text"};

std::vector<Flag> flags_of(const Command& command) {
  std::vector<Flag> flags(command.flags.begin(), command.flags.end());
  flags.push_back(help_flag);
  return flags;
}

}  // namespace

Flags::Flags(const Command& command, std::span<char*> words) {
  constexpr int operand = 1, first_long = 256;
  const std::vector<Flag> flags = flags_of(command);
  std::string letters = "-:";  // Operands come in their turn, and getopt prints nothing.
  std::vector<option> options;
  for (const Flag& flag : flags) {
    if (flag.letter) letters.append(1, flag.letter).append(flag.value ? ":" : "");
    const int code = flag.letter ? flag.letter : first_long + options.size();
    options.push_back({flag.name, flag.value ? required_argument : no_argument, nullptr, code});
  }
  options.push_back({});
  for (int code;
       (code = getopt_long(words.size(), words.data(), letters.c_str(), options.data(), nullptr)) != -1;) {
    if (code == operand) {
      operands_.push_back(optarg);
    } else if (code == ':') {
      throw UsageError(core::format("{} needs a value", words[optind - 1]));
    } else if (code == '?') {
      const bool is_letter = optopt > 0 && optopt < first_long && letters.find(optopt) == letters.npos;
      throw UsageError("unrecognized argument: " +
                       (is_letter ? std::string{'-', char(optopt)} : words[optind - 1]));
    } else {
      const char* const name = std::ranges::find(options, code, &option::val)->name;
      if (!values_.emplace(name, optarg ? optarg : "").second)
        throw UsageError(core::format("--{} is given twice", name));
    }
  }
  operands_.insert(operands_.end(), words.begin() + optind, words.end());
  if (has("help")) return;
  if (!command.operands && !operands_.empty()) throw UsageError("unrecognized argument: " + operands_[0]);
  if (command.operands && operands_.empty())
    throw UsageError(core::format("{} is required", command.operands));
}

std::optional<std::string> Flags::text(const char* name) const {
  return has(name) ? std::optional(values_.at(name)) : std::nullopt;
}

std::string Flags::required(const char* name) const {
  if (!has(name)) throw UsageError(core::format("--{} is required", name));
  return values_.at(name);
}

std::optional<int64_t> Flags::integer(const char* name) const {
  if (!has(name)) return std::nullopt;
  const std::string& text = values_.at(name);
  int64_t number;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end)
    throw UsageError(core::format("--{} must be a whole number, got '{}'", name, text));
  return number;
}

std::string help_of(const Command& command) {
  constexpr size_t help_column = 40;
  std::string text = core::format("usage: nbla-native {} [FLAG]...", command.name);
  if (command.operands) text += core::format(" {}...", command.operands);
  text += core::format("\n\n{}\n\n", command.summary);
  for (const Flag& flag : flags_of(command)) {
    if (!flag.help) continue;
    std::string line = flag.letter ? std::string{' ', ' ', '-', flag.letter, ','} : "     ";
    line += core::format(" --{} {}", flag.name, flag.value ? flag.value : "");
    line.resize(std::max(line.size() + 1, help_column), ' ');
    text += line + flag.help + "\n";
  }
  return text;
}

}  // namespace nbla::native
