// The op schema as read from its files. ../schema/README.md describes the format.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace generator {

struct Input {
  std::string name;
  std::set<std::string> flags;
};

struct Argument {
  std::string name;
  std::string type;     // bool, int, float, ints, floats or string
  std::string choices;  // "a, b"; empty for any
  std::string literal;  // the default, in Python; empty for none
  std::string filler;   // the Python expression that None stands for; empty for none
};

struct Entry {
  std::string kind;  // op, formula or solver
  std::string class_name, function_name;
  std::set<std::string> flags;
  std::vector<Input> inputs;
  std::vector<Argument> arguments;
  std::vector<std::string> outputs, states, doc;
  bool variadic_outputs = false;

  bool variadic_inputs() const { return !inputs.empty() && inputs.back().flags.contains("variadic"); }
};

struct Family {
  std::string name;
  std::vector<Entry> entries;
};

// Throws std::runtime_error with the file and line of a mistake.
Family read_family(const std::filesystem::path& file);

}  // namespace generator
