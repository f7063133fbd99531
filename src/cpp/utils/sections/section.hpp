// What executors, optimizers and monitors share: a graph of their own, whose inputs are fed or generated.
#pragma once

#include "utils/data/iterator.hpp"
#include "utils/sections/project.hpp"

namespace nbla::utils {

// What generator variables draw from. Several sections may share one.
using RandomPtr = std::shared_ptr<core::NumpyRandom>;

class Section {
 public:
  // `results` are the variables that it computes.
  template <class SectionMessage>
  Section(Project& project, const char* kind, const SectionMessage& message, Names results, RandomPtr random)
      : name_(message.name()),
        title_(core::format("{} '{}'", kind, name_)),
        results_(std::move(results)),
        random_(std::move(random)) {
    about(title_, [&] {
      graph_ = project.graph(message.network_name());
      find_sources(message.data_variable(), message.generator_variable());
    });
  }

  const std::string& name() const { return name_; }
  const std::string& title() const { return title_; }
  const std::shared_ptr<NetworkGraph>& graph() const { return graph_; }

  // The variables that its results depend on.
  const Names& needed() const { return needed_; }
  // Raises if they depend on an input that is neither fed nor generated.
  void require_sources() const;

  // The data variables that they depend on, each with the name of its column.
  std::vector<std::pair<std::string, CgVariablePtr>> inputs() const;
  graph::Variables results() const;

  void feed(const Batch& batch) const;
  // Draws the generator variables, except those that the program has replaced or written to.
  void generate();

 private:
  struct Generator {
    std::string variable;
    model::Distribution distribution;
    std::weak_ptr<SyncedArray> array = {};  // what was last drawn into, and when
    core::Moment drawn_at = 0;
  };

  void find_sources(const Entries<proto::DataVariable>& fed,
                    const Entries<proto::GeneratorVariable>& generated);

  std::string name_, title_;
  Names results_;
  RandomPtr random_;
  std::shared_ptr<NetworkGraph> graph_;
  Names needed_, sources_;
  std::vector<proto::DataVariable> fed_;
  std::vector<Generator> generators_;
};

}  // namespace nbla::utils
