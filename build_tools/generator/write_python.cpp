#include <map>

#include "text.hpp"
#include "writers.hpp"

namespace generator {
namespace {

const std::map<std::string, std::string> python_types{{"bool", "bool"},   {"int", "int"},
                                                      {"float", "float"}, {"ints", "Sequence[int] | int"},
                                                      {"string", "str"},  {"floats", "Sequence[float]"}};

std::string tuple_of(const Texts& items) { return "(" + joined(items) + (items.size() == 1 ? ",)" : ")"); }

std::string parameter(const Argument& argument, bool with_default) {
  const std::string declared = argument.name + ": " + python_types.at(argument.type);
  if (!with_default) return declared;
  if (!argument.filler.empty() || argument.literal == "None") return declared + " | None = None";
  return argument.literal.empty() ? declared : declared + " = " + argument.literal;
}

std::string argument_values(const Entry& entry) {
  Texts names;
  for (const Argument& argument : entry.arguments) names.push_back(argument.name);
  return tuple_of(names);
}

std::string docstring(const Entry& entry) {
  if (entry.doc.empty()) return "";
  return "    r\"\"\"" + replaced(joined(entry.doc, "\n    "), "\n    \n", "\n\n") + "\n    \"\"\"\n";
}

std::string input_values(const Entry& entry) {
  Texts names;
  for (const Input& input : entry.inputs)
    names.push_back((input.flags.contains("variadic") ? "*" : "") + input.name);
  return entry.variadic_inputs() && names.size() == 1 ? entry.inputs[0].name : tuple_of(names);
}

std::string python_function(const Entry& entry) {
  Texts parameters;
  for (const Input& input : entry.inputs) {
    if (input.flags.contains("variadic"))
      parameters.push_back("*" + input.name + ": Tensor");
    else
      parameters.push_back(input.name +
                           (input.flags.contains("optional") ? ": Tensor | None = None" : ": Tensor"));
  }
  std::string body, checks = "    _@Name@.check_inputs(@inputs@)\n";
  for (const Argument& argument : entry.arguments) {
    parameters.push_back(parameter(argument, true));
    if (argument.type == "ints" && argument.filler.empty() && argument.literal.empty()) {
      checks += filled("    @field@ = _@Name@.sequence(\"@field@\", @field@)\n", {{"field", argument.name}});
    }
    if (argument.filler.empty()) continue;
    body += filled("    if @field@ is None:\n        @field@ = @filler@\n",
                   {{"field", argument.name}, {"filler", argument.filler}});
  }
  // What the defaults are worked out from is checked first.
  if (!body.empty()) body = checks + body;
  parameters.push_back("n_outputs: int = -1, outputs: Outputs = None");
  if (entry.variadic_inputs()) {
    parameters.push_back("**kw: Never");
    body =
        "    if kw:\n        raise TypeError(f\"@name@() got an unexpected keyword argument "
        "{[*kw][0]!r}\")\n" +
        body;
  }
  return filled(R"(

_@Name@ = OpType("@Name@")


def @name@(@parameters@) -> Any:
@doc@@body@    return _@Name@.call(@inputs@, @arguments@, n_outputs, outputs)
)",
                {{"body", body},
                 {"Name", entry.class_name},
                 {"name", entry.function_name},
                 {"parameters", joined(parameters)},
                 {"inputs", input_values(entry)},
                 {"arguments", argument_values(entry)},
                 {"doc", docstring(entry)}});
}

std::string factory(const Entry& entry) {
  const bool solver = entry.kind == "solver";
  Texts parameters;
  if (!solver) parameters.push_back("ctx: Context");
  for (const Argument& argument : entry.arguments) parameters.push_back(parameter(argument, solver));
  const char* const pattern = solver ? R"(

def @Name@(@parameters@) -> Solver:
@doc@    return Solver._with_rule("@Name@", @arguments@)
)"
                                     : R"(

def @Name@(@parameters@) -> Function:
    """The function object of `nbla.functions.@name@`."""
    return OpType("@Name@").create(ctx, @arguments@)
)";
  return filled(pattern, {{"Name", entry.class_name},
                          {"name", entry.function_name},
                          {"parameters", joined(parameters)},
                          {"arguments", argument_values(entry)},
                          {"doc", docstring(entry)}});
}

// A module with a definition for each public op, or for each solver.
std::string module(const std::vector<Family>& families, bool solvers, const std::string& imports,
                   std::string Entry::* name, std::string (*define)(const Entry&)) {
  Texts names;
  std::string definitions;
  for (const Family& family : families) {
    for (const Entry& entry : family.entries) {
      if (entry.flags.contains("internal") || (entry.kind == "solver") != solvers) continue;
      // A type checker keeps the first of two star imports, so a function that is replaced is left out.
      if (define != python_function || !entry.flags.contains("wrapped"))
        names.push_back('"' + entry.*name + '"');
      definitions += define(entry);
    }
  }
  return filled(R"("""Generated from build_tools/schema."""

# mypy: disable-error-code="arg-type, union-attr"

from __future__ import annotations

from collections.abc import Sequence
@imports@

__all__ = [@names@]
)",
                {{"imports", imports}, {"names", joined(names)}}) +
         definitions;
}

}  // namespace

std::string python_functions(const std::vector<Family>& families) {
  const char* const imports = R"(from typing import Any, NoReturn as Never

from nbla._core import OpType
from nbla.graph.types import Outputs, Tensor)";
  return module(families, false, imports, &Entry::function_name, python_function);
}

std::string python_function_factories(const std::vector<Family>& families) {
  return module(families, false, "\nfrom nbla._core import Context, Function, OpType", &Entry::class_name,
                factory);
}

std::string python_solver_factories(const std::vector<Family>& families) {
  return module(families, true, "\nfrom nbla.solvers.base import Solver", &Entry::class_name, factory);
}

}  // namespace generator
