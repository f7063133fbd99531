#include <map>

#include "text.hpp"
#include "writers.hpp"

namespace generator {
namespace {

const std::string notice = "// Generated from build_tools/schema.\n";

struct CppType {
  const char* name;
  const char* enumerator;
};
const std::map<std::string, CppType> cpp_types{{"bool", {"bool", "boolean"}},
                                               {"int", {"int64_t", "integer"}},
                                               {"float", {"double", "real"}},
                                               {"ints", {"core::IntList", "integers"}},
                                               {"floats", {"core::FloatList", "reals"}},
                                               {"string", {"std::string", "text"}}};

std::string boolean(bool value) { return value ? "true" : "false"; }

std::string for_entry(const Entry& entry, const std::string& pattern) {
  return filled(pattern, {{"Name", entry.class_name}, {"name", entry.function_name}});
}

std::string argument_struct(const Entry& entry) {
  std::string text = "struct @Name@ {\n  using Schema = @Name@;\n";
  if (entry.kind == "solver") {
    text += "  static const solvers::RuleInfo schema_info;\n";
    text += "  static constexpr int state_count = " + std::to_string(entry.states.size()) + ";\n";
  } else {
    text += "  static const ops::OpInfo schema_info;\n";
    text += "  static constexpr int input_count = " + std::to_string(entry.inputs.size()) + ";\n";
    text +=
        "  static constexpr bool differentiable = " + boolean(!entry.flags.contains("no_gradient")) + ";\n";
    text += "  ops::OpPtr make() const { return ops::make_op(*this); }\n";
  }
  for (const Argument& argument : entry.arguments) {
    text += filled("  @type@ @field@{@default@};\n", {{"type", cpp_types.at(argument.type).name},
                                                      {"field", argument.name},
                                                      {"default", cpp_default(argument)}});
  }
  return for_entry(entry, text + "};\n\n");
}

// Appends the definition of an array to `text`, and returns an expression for a span of it.
std::string table(std::string& text, const std::string& type, const std::string& name, const Texts& rows) {
  if (rows.empty()) return "{}";
  text += "static constexpr " + type + " " + name + "[] = {\n    " + joined(rows, ",\n    ") + "};\n";
  return name;
}

std::string argument_table(std::string& text, const Entry& entry) {
  Texts rows;
  for (const Argument& argument : entry.arguments) {
    rows.push_back(
        filled("{\"@field@\", ops::ArgumentType::@type@, offsetof(schema::@Name@, @field@), @choices@}",
               {{"field", argument.name},
                {"type", cpp_types.at(argument.type).enumerator},
                {"choices", argument.choices.empty() ? "nullptr" : '"' + argument.choices + '"'}}));
  }
  return table(text, "ops::ArgumentInfo", "@Name@_arguments", rows);
}

std::string input_row(const Input& input) {
  const auto has = [&](const char* flag) { return input.flags.contains(flag); };
  const std::string role = has("index") ? "index" : has("any") ? "any" : "float32";
  const Texts fields{'"' + input.name + '"', "ops::Role::" + role, boolean(has("optional")),
                     boolean(has("variadic")), boolean(has("no_gradient") || has("index"))};
  return "{" + joined(fields) + "}";
}

std::string op_info(const Entry& entry) {
  std::string text;
  Texts inputs;
  for (const Input& input : entry.inputs) inputs.push_back(input_row(input));
  if (entry.flags.contains("random")) inputs.push_back(input_row({"key", {"index"}}));
  Texts fields{"\"@Name@\"", "\"@name@\"", table(text, "ops::InputInfo", "@Name@_inputs", inputs)};
  fields.push_back(argument_table(text, entry));
  fields.push_back(entry.variadic_outputs ? "ops::OpInfo::variadic" : std::to_string(entry.outputs.size()));
  for (const char* flag : {"internal", "no_gradient", "random", "keeps_dtype"}) {
    fields.push_back(boolean(entry.flags.contains(flag)));
  }
  fields.push_back("ops::make_from_list<schema::@Name@>");
  return for_entry(entry,
                   text + "const ops::OpInfo schema::@Name@::schema_info{" + joined(fields) + "};\n\n");
}

std::string solver_definition(const Entry& entry) {
  std::string text;
  Texts states;
  for (const std::string& state : entry.states) states.push_back('"' + state + '"');
  Texts fields{"\"@Name@\"", argument_table(text, entry)};
  fields.push_back(table(text, "const char*", "@Name@_states", states));
  fields.push_back("solvers::rule_of<formulas::@Name@, kernels::@Name@_loops>");
  return for_entry(entry,
                   text + "const solvers::RuleInfo schema::@Name@::schema_info{" + joined(fields) + "};\n\n");
}

bool holds_solvers(const Family& family) {
  return !family.entries.empty() && family.entries[0].kind == "solver";
}

std::string loops_type(const Family& family) {
  return holds_solvers(family) ? "SolverLoops" : "FormulaLoops";
}

std::string loop_declarations(const Family& family) {
  std::string text = "#include \"formulas/" + family.name + ".hpp\"\n\nnamespace nbla::kernels {\n";
  for (const Entry& entry : family.entries) {
    if (entry.kind != "op")
      text += for_entry(entry, "NBLA_KERNEL(@Name@_loops, " + loops_type(family) + "());\n");
  }
  return text + "}\n\n";
}

}  // namespace

std::string cpp_default(const Argument& argument) {
  const std::string& literal = argument.literal;
  if (literal.empty() || literal == "None") return "";
  if (argument.type == "bool") return boolean(literal == "True");
  if (argument.type == "string") return replaced(literal, "'", "\"");
  if (argument.type == "ints" || argument.type == "floats") return literal.substr(1, literal.size() - 2);
  return literal;
}

std::string schema_header(const Family& family) {
  std::string declarations, makers, structs;
  for (const Entry& entry : family.entries) {
    declarations += for_entry(entry, "struct @Name@;\n");
    if (entry.kind != "solver") makers += for_entry(entry, "OpPtr make_op(const schema::@Name@& args);\n");
    structs += argument_struct(entry);
  }
  return notice + filled(R"(#pragma once

#include "core/schema_types.hpp"

namespace nbla::schema {
@declarations@}

namespace nbla::ops {
@makers@}

namespace nbla::schema {

@structs@}
)",
                         {{"declarations", declarations}, {"makers", makers}, {"structs", structs}});
}

std::string schema_tables(const std::vector<Family>& families) {
  std::string includes, infos;
  Texts ops, rules;
  for (const Family& family : families) {
    includes += "#include \"schema/" + family.name + ".hpp\"\n";
    for (const Entry& entry : family.entries) {
      (entry.kind == "solver" ? rules : ops).push_back(for_entry(entry, "&schema::@Name@::schema_info"));
      if (entry.kind != "solver") infos += op_info(entry);
    }
  }
  return notice + filled(R"(#include "ops/base/op_info.hpp"
#include "solvers/rule_info.hpp"
@includes@
namespace nbla {

@infos@std::vector<const ops::OpInfo*> ops::schema_ops() {
  return {@ops@};
}

std::vector<const solvers::RuleInfo*> solvers::schema_rules() {
  return {@rules@};
}

}
)",
                         {{"includes", includes},
                          {"infos", infos},
                          {"ops", joined(ops, ",\n")},
                          {"rules", joined(rules, ",\n")}});
}

std::string defaults_header(const std::vector<Family>& families) {
  Texts rows;
  for (const Family& family : families) {
    for (const Entry& entry : family.entries) {
      for (const Argument& argument : entry.arguments) {
        const std::string value = cpp_default(argument);
        if (value.empty()) continue;
        rows.push_back(filled(R"({"@Name@", "@field@", @value@})",
                              {{"Name", entry.class_name},
                               {"field", argument.name},
                               {"value", argument.type == "string" ? "{}, " + value : "{" + value + "}"}}));
      }
    }
  }
  return notice + filled(R"(#pragma once

#include <initializer_list>
#include <string_view>

namespace nbla::schema {

struct Default {
  std::string_view owner, argument;
  std::initializer_list<double> numbers;
  std::string_view text = {};
};

inline const Default defaults[] = {
@rows@};

}
)",
                         {{"rows", joined(rows, ",\n")}});
}

std::string list_header(const std::vector<Family>& families, const std::string& kind,
                        const std::string& macro) {
  std::string includes, calls;
  for (const Family& family : families) {
    const size_t before = calls.size();
    for (const Entry& entry : family.entries) {
      if (entry.kind == kind) calls += for_entry(entry, " \\\n  X(@Name@)");
    }
    if (calls.size() > before) includes += "#include \"formulas/" + family.name + ".hpp\"\n";
  }
  return notice + "#pragma once\n\n" + includes + "\n#define " + macro + "(X)" + calls + "\n";
}

std::string loops_source(const Family& family) {
  const std::string prefix = holds_solvers(family) ? "solver" : "formula";
  std::string text = notice + "#include \"kernels/" + prefix + "_loops.hpp\"\n" + loop_declarations(family);
  text += "namespace nbla::kernels::NBLA_ISA {\n";
  for (const Entry& entry : family.entries) {
    if (entry.kind == "op") continue;
    text += for_entry(
        entry, loops_type(family) + " @Name@_loops() { return " + prefix + "_loops<formulas::@Name@>(); }\n");
  }
  return text + "}\n";
}

std::string definitions_source(const Family& family) {
  const std::string header = holds_solvers(family) ? "solvers/rule.hpp" : "ops/base/formula_op.hpp";
  std::string text =
      notice + "#include \"" + header + "\"\n" + loop_declarations(family) + "namespace nbla {\n\n";
  for (const Entry& entry : family.entries) {
    if (entry.kind == "solver") text += solver_definition(entry);
    if (entry.kind != "formula") continue;
    text += for_entry(entry, R"(ops::OpPtr ops::make_op(const schema::@Name@& args) {
  return std::make_shared<FormulaOf<formulas::@Name@>>(args, kernels::@Name@_loops.versions);
}

)");
  }
  return text + "}\n";
}

}  // namespace generator
