#include "schema.hpp"

#include <fstream>
#include <sstream>
#include <stdexcept>

#include "text.hpp"

namespace generator {
namespace {

using Words = std::istringstream;

std::string next_word(Words& words, const char* what) {
  std::string word;
  if (!(words >> word)) throw std::runtime_error(std::string("expected ") + what);
  return word;
}

std::set<std::string> read_flags(Words& words, const std::set<std::string>& allowed) {
  std::set<std::string> flags;
  for (std::string flag; words >> flag; flags.insert(flag)) {
    if (!allowed.contains(flag)) throw std::runtime_error("unknown flag " + flag);
  }
  return flags;
}

Argument read_argument(Words& words) {
  Argument argument;
  argument.name = next_word(words, "a name");
  argument.type = next_word(words, "a type");
  if (argument.type.starts_with("choice(") && argument.type.ends_with(")")) {
    argument.choices = replaced(argument.type.substr(7, argument.type.size() - 8), ",", ", ");
    argument.type = "string";
  }
  const std::set<std::string> types{"bool", "int", "float", "ints", "floats", "string"};
  if (!types.contains(argument.type)) throw std::runtime_error("unknown type " + argument.type);
  if (std::string sign; words >> sign) {
    if (sign != "=" && sign != "?=") throw std::runtime_error("expected = or ?=, got " + sign);
    std::getline(words >> std::ws, sign == "=" ? argument.literal : argument.filler);
  }
  return argument;
}

Entry read_heading(const std::string& kind, Words& words) {
  Entry entry;
  entry.kind = kind;
  entry.class_name = next_word(words, "a class name");
  entry.function_name = kind == "solver" ? entry.class_name : next_word(words, "a function name");
  entry.flags = read_flags(words, {"internal", "no_gradient", "random", "keeps_dtype", "wrapped"});
  return entry;
}

void read_line(const std::string& line, std::vector<Entry>& entries) {
  Words words(line);
  std::string first;
  if (!(words >> first) || first[0] == '#') return;
  if (first == "op" || first == "formula" || first == "solver")
    return entries.push_back(read_heading(first, words));
  if (entries.empty()) throw std::runtime_error("expected op, formula or solver, got " + first);
  Entry& entry = entries.back();
  if (first == "|") {
    entry.doc.push_back(line.substr(std::min(line.size(), line.find('|') + 2)));
  } else if (first == "input") {
    const std::string name = next_word(words, "a name");
    entry.inputs.push_back(
        {name, read_flags(words, {"index", "any", "no_gradient", "optional", "variadic"})});
  } else if (first == "argument") {
    entry.arguments.push_back(read_argument(words));
  } else if (first == "output") {
    entry.outputs.push_back(next_word(words, "a name"));
    entry.variadic_outputs |= !read_flags(words, {"variadic"}).empty();
  } else if (first == "state") {
    entry.states.push_back(next_word(words, "a name"));
  } else {
    throw std::runtime_error("unknown keyword " + first);
  }
}

}  // namespace

Family read_family(const std::filesystem::path& file) {
  Family family{file.stem().string(), {}};
  std::ifstream stream(file);
  if (!stream) throw std::runtime_error("cannot read " + file.string());
  int number = 1;
  for (std::string line; std::getline(stream, line); ++number) {
    if (line.ends_with('\r')) line.pop_back();
    try {
      read_line(line, family.entries);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(file.string() + ":" + std::to_string(number) + ": " + error.what());
    }
  }
  return family;
}

}  // namespace generator
