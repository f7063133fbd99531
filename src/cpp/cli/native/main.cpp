#include <iostream>

#include "cli/native/commands.hpp"
#include "utils/files/text.hpp"

namespace {

using namespace nbla;
using namespace nbla::native;

const Command* const commands[] = {&train_command, &infer_command, &dump_command};

void print_overview() {
  std::cout << "usage: nbla-native COMMAND ...\n\nTrain, run and inspect models without Python.\n\n";
  for (const Command* command : commands)
    std::cout << "  " << command->name << "\t" << command->summary << '\n';
}

// `program` gains the name of the command.
void run(std::span<char*> words, std::string& program) {
  const std::string_view name = words.empty() ? "--help" : words[0];
  if (name == "--help" || name == "-h") return print_overview();
  NBLA_REQUIRE(name != "--mpi" && name != "-m", "it runs in one process; for --mpi, use nbla train");
  for (const Command* command : commands) {
    if (name != command->name) continue;
    program.append(" ").append(name);
    const Flags flags(*command, words);
    if (!flags.has("help")) return command->run(flags);
    std::cout << help_of(*command);
    return;
  }
  throw UsageError(core::format("the command must be train, infer or dump, got '{}'", name));
}

}  // namespace

int main(int count, char** words) {
  std::string program = "nbla-native";
  const auto report = [&](const std::string& cause, int status) {
    std::cerr << program << ": error: " << utils::replaced(cause, "\n", " ") << '\n';
    return status;
  };
  try {
    run(std::span(words, count).subspan(count > 0), program);
    NBLA_REQUIRE(std::cout.flush(), "cannot write to the standard output");
    return 0;
  } catch (const UsageError& error) {
    return report(core::format("{} (see {} --help)", error.what(), program), 2);
  } catch (const std::bad_alloc&) {
    return report("out of memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}
