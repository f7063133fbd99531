// Each function gives the text of one generated file.
#pragma once

#include <map>

#include "schema.hpp"

namespace generator {

// The contents of the braces that initialise an argument.
std::string cpp_default(const Argument& argument);

// The argument structs.
std::string schema_header(const Family& family);
// The run-time description of every op and solver.
std::string schema_tables(const std::vector<Family>& families);
// A table of the defaults that are plain values, for readers of files.
std::string defaults_header(const std::vector<Family>& families);
// Includes every entry of a kind, and defines macro(X) as X(Name) for each. Devices make their kernels of it.
std::string list_header(const std::vector<Family>& families, const std::string& kind,
                        const std::string& macro);
// For a family with formulas or solver rules: their SIMD loops, and the ops or rules that use them.
std::string loops_source(const Family& family);
std::string definitions_source(const Family& family);

// The generated part of the C++ API, by path.
std::map<std::string, std::string> api_headers(const std::vector<Family>& families);

// nbla/functions/bases.py, nbla/graph/_factories.py and nbla/solvers/_factories.py.
std::string python_functions(const std::vector<Family>& families);
std::string python_function_factories(const std::vector<Family>& families);
std::string python_solver_factories(const std::vector<Family>& families);

}  // namespace generator
