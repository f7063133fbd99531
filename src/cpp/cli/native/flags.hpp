// A command's flags, parsed as Python's argparse would.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <stdexcept>

#include "utils/common.hpp"

namespace nbla::native {

using utils::Names;

struct Flag {
  char letter;  // 0 for none
  const char* name;
  const char* value;  // what the help calls it; null for a switch
  const char* help;   // null for a flag that the help leaves out
};

class Flags;

struct Command {
  const char* name;
  const char* summary;
  const char* operands;  // what the help calls them; null for none
  std::span<const Flag> flags;
  void (*run)(const Flags&);
};

// A wrong command line, which has an exit status of its own.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Flags {
 public:
  // words[0] is the name of the command.
  Flags(const Command& command, std::span<char*> words);

  bool has(const char* name) const { return values_.contains(name); }
  std::optional<std::string> text(const char* name) const;
  std::string required(const char* name) const;
  std::optional<int64_t> integer(const char* name) const;
  const Names& operands() const { return operands_; }

 private:
  std::map<std::string, std::string> values_;
  Names operands_;
};

std::string help_of(const Command& command);

}  // namespace nbla::native
