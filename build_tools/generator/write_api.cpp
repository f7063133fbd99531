#include <map>

#include "text.hpp"
#include "writers.hpp"

namespace generator {
namespace {

const std::map<std::string, std::string> parameter_types{{"bool", "bool"},
                                                         {"int", "int64_t"},
                                                         {"float", "double"},
                                                         {"ints", "const OpInts&"},
                                                         {"floats", "const OpFloats&"},
                                                         {"string", "const string&"}};

// The schema's Python expressions for lists that follow from the inputs, in C++.
const std::map<std::string, std::string> automatic_lists{
    {"kernel", "kernel"},
    {"x.shape", "api::shape_of(x)"},
    {"out.shape", "api::shape_of(out)"},
    {"range(x.ndim)", "core::iota(api::shape_of(x).ndim())"},
    {"[x.ndim - 1]", "api::shape_of(x).ndim() - 1"},
    {"(0,) * x.ndim", "api::repeated(0, api::shape_of(x).ndim())"},
    {"(0,) * len(kernel)", "api::repeated(0, kernel.size())"},
    {"(0,) * (weight.ndim - 1)", "api::repeated(0, api::shape_of(weight).ndim() - 1)"},
    {"(1,) * (weight.ndim - 1)", "api::repeated(1, api::shape_of(weight).ndim() - 1)"},
    {"(0,) * (weight.ndim - 2)", "api::repeated(0, api::shape_of(weight).ndim() - 2)"},
    {"(1,) * (weight.ndim - 2)", "api::repeated(1, api::shape_of(weight).ndim() - 2)"}};

struct Parameter {
  std::string declaration;
  std::string initial;  // empty if it must be given
};

// Empty if there is none that C++ can say.
std::string default_of(Argument argument) {
  if (automatic_lists.contains(argument.filler)) return "OpInts::automatic()";
  if (argument.type == "int" && argument.filler.ends_with(".ndim - 1")) return "-1";
  if (!argument.filler.empty()) {
    const bool is_literal = argument.filler == "True" || argument.filler == "False" ||
                            argument.filler.find_first_not_of("0123456789.,-() ") == std::string::npos;
    argument.literal = is_literal ? argument.filler : "";
  }
  if (argument.literal.empty() || argument.literal == "None") return "";
  const bool is_list = argument.type == "ints" || argument.type == "floats";
  return is_list ? "{" + cpp_default(argument) + "}" : cpp_default(argument);
}

// In C++, only the last parameters can have defaults.
std::string parameter_list(const std::vector<Parameter>& parameters) {
  Texts texts(parameters.size());
  bool may_default = true;
  for (size_t i = parameters.size(); i-- > 0;) {
    may_default &= !parameters[i].initial.empty();
    texts[i] = parameters[i].declaration + (may_default ? " = " + parameters[i].initial : "");
  }
  return joined(texts);
}

void add_arguments(std::vector<Parameter>& parameters, const Entry& entry) {
  for (const Argument& argument : entry.arguments)
    parameters.push_back({parameter_types.at(argument.type) + " " + argument.name, default_of(argument)});
}

std::string argument_values(const Entry& entry, bool has_inputs) {
  Texts values;
  for (const Argument& argument : entry.arguments) {
    const auto automatic = automatic_lists.find(argument.filler);
    values.push_back(automatic == automatic_lists.end() || !has_inputs
                         ? argument.name
                         : filled("@name@.is_automatic() ? OpInts{@list@} : @name@",
                                  {{"name", argument.name}, {"list", automatic->second}}));
  }
  return "{" + joined(values) + "}";
}

std::string summary(const Entry& entry) {
  std::string text;
  for (size_t i = 0; i < entry.doc.size() && !entry.doc[i].empty(); ++i)
    text += "// " + replaced(entry.doc[i], "``", "`") + "\n";
  return text;
}

std::string function(const Entry& entry) {
  std::vector<Parameter> parameters;
  Texts inputs;
  for (const Input& input : entry.inputs) {
    const std::string type = input.flags.contains("variadic") ? "vector<CgVariablePtr>" : "CgVariablePtr";
    parameters.push_back(
        {"const " + type + "& " + input.name, input.flags.contains("optional") ? "nullptr" : ""});
    inputs.push_back(input.name);
  }
  add_arguments(parameters, entry);
  const std::string plain = parameter_list(parameters);
  parameters.insert(parameters.begin(), {"const Context& ctx", ""});
  const bool several = entry.variadic_outputs || entry.outputs.size() > 1;
  return filled(R"(@summary@inline @Result@ @name@(@plain@) {
  return api::call("@Name@", nullptr, @inputs@, @arguments@);
}
inline OpOutputs @name@(@with_context@) {
  return api::call("@Name@", &ctx, @inputs@, @arguments@);
}

)",
                {{"Result", several ? "OpOutputs" : "CgVariablePtr"},
                 {"name", entry.function_name},
                 {"Name", entry.class_name},
                 {"plain", plain},
                 {"with_context", parameter_list(parameters)},
                 {"inputs", entry.variadic_inputs() ? joined(inputs) : "{" + joined(inputs) + "}"},
                 {"arguments", argument_values(entry, true)},
                 {"summary", summary(entry)}});
}

// Without the inputs, no list can follow from them.
std::string factory(Entry entry) {
  for (Argument& argument : entry.arguments) {
    if (automatic_lists.contains(argument.filler)) argument.filler.clear();
  }
  const bool solver = entry.kind == "solver";
  std::vector<Parameter> parameters{{solver ? "const Context&" : "const Context& ctx", ""}};
  add_arguments(parameters, entry);
  const char* const pattern = solver ? R"(@summary@inline SolverPtr create_@Name@Solver(@parameters@) {
  return std::make_shared<Solver>("@Name@", ops::Arguments@arguments@);
}

)"
                                     : R"(inline FunctionPtr create_@Name@(@parameters@) {
  return api::create("@Name@", ctx, @arguments@);
}

)";
  return filled(pattern, {{"Name", entry.class_name},
                          {"parameters", parameter_list(parameters)},
                          {"arguments", argument_values(entry, false)},
                          {"summary", summary(entry)}});
}

std::string header(const std::string& includes, const std::string& name_space, const std::string& body) {
  return "// Generated from the op schema.\n#pragma once\n\n" + includes +
         (body.empty() ? "" : "\nnamespace " + name_space + " {\n\n" + body + "}\n");
}

// RMSpropGraves is in rmsprop_graves.hpp, and AdaBelief in adabelief.hpp.
std::string file_name(const Entry& entry) {
  std::string name = replaced(entry.function_name, "Graves", "_graves");
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return name + ".hpp";
}

}  // namespace

std::map<std::string, std::string> api_headers(const std::vector<Family>& families) {
  std::map<std::string, std::string> files;
  std::string functions, solvers;
  for (const Family& family : families) {
    for (const Entry& entry : family.entries) {
      if (entry.flags.contains("internal")) continue;
      if (entry.kind == "solver") {
        solvers += factory(entry);
        files["include/nbla/solver/" + file_name(entry)] = header("#include \"nbla/solver.hpp\"\n", "", "");
      } else {
        functions += function(entry);
        files["include/nbla/function/" + file_name(entry)] =
            header("#include \"nbla/computation_graph/computation_graph.hpp\"\n", "nbla", factory(entry));
      }
    }
  }
  files["api/generated_functions.hpp"] =
      header("#include \"nbla/function.hpp\"\n", "nbla::functions", functions);
  files["api/generated_solvers.hpp"] = header("#include \"solvers/solver.hpp\"\n", "nbla", solvers);
  return files;
}

}  // namespace generator
