// Usage: generator OUTPUT_FOLDER SCHEMA_FILE...
//
// It is C++ so that the core builds where there is no Python.
#include <fstream>
#include <iostream>
#include <sstream>

#include "writers.hpp"

namespace {

namespace fs = std::filesystem;

// A file that has not changed keeps its time, so what depends on it is not compiled again.
void write(const fs::path& file, const std::string& text) {
  std::ostringstream old;
  old << std::ifstream(file, std::ios::binary).rdbuf();
  if (old.str() == text) return;
  fs::create_directories(file.parent_path());
  if (!(std::ofstream(file, std::ios::binary) << text))
    throw std::runtime_error("cannot write " + file.string());
}

void generate(const fs::path& folder, const std::vector<generator::Family>& families) {
  for (const generator::Family& family : families) {
    write(folder / "schema" / (family.name + ".hpp"), schema_header(family));
    write(folder / (family.name + "_loops.cpp"), loops_source(family));
    write(folder / (family.name + "_definitions.cpp"), definitions_source(family));
  }
  write(folder / "schema_tables.cpp", schema_tables(families));
  for (const auto& [path, text] : api_headers(families)) write(folder / path, text);
  write(folder / "schema/defaults.hpp", defaults_header(families));
  write(folder / "formula_list.hpp", list_header(families, "formula", "NBLA_FOR_EACH_FORMULA"));
  write(folder / "solver_list.hpp", list_header(families, "solver", "NBLA_FOR_EACH_SOLVER"));
  write(folder / "python/functions/bases.py", python_functions(families));
  write(folder / "python/graph/_factories.py", python_function_factories(families));
  write(folder / "python/solvers/_factories.py", python_solver_factories(families));
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 3) throw std::runtime_error("usage: generator OUTPUT_FOLDER SCHEMA_FILE...");
  std::vector<generator::Family> families;
  for (int i = 2; i < count; ++i) families.push_back(generator::read_family(arguments[i]));
  generate(arguments[1], families);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
