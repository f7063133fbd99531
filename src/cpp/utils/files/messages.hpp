// Protobuf messages in their binary and text forms, and the arrays within them.
#pragma once

#include "nbla/nnabla.pb.h"
#include "utils/files/stored.hpp"

namespace nbla::utils {

using google::protobuf::Message;
template <class Entry>
using Entries = google::protobuf::RepeatedPtrField<Entry>;

void read_binary(std::string_view bytes, Message& message);
void read_text(std::string_view bytes, Message& message);
std::string as_binary(const Message& message);
std::string as_text(const Message& message);

inline core::Shape shape_of(const proto::Shape& shape) { return {shape.dim().begin(), shape.dim().end()}; }

StoredParameter parameter_of(const proto::Parameter& entry);
void add_parameters(const StoredParameters& parameters, proto::NNablaProtoBuf& message);
StoredStates states_of(const proto::Solver& solver);

template <class Entry>
Names names_of(const Entries<Entry>& entries) {
  Names names;
  for (const Entry& entry : entries) names.push_back(entry.name());
  return names;
}

template <class Entry>
Names variable_names(const Entries<Entry>& entries) {
  Names names;
  for (const Entry& entry : entries) names.push_back(entry.variable_name());
  return names;
}

template <class Entry>
const Entry& named(const Entries<Entry>& entries, const std::string& name, const char* kind) {
  const auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return entry.name() == name; });
  if (found == entries.end()) fail_to_find(kind, name, names_of(entries));
  return *found;
}

// Removes the entries for which `keep` is false.
template <class Entry, class Keep>
void retain(Entries<Entry>& entries, const Keep& keep) {
  int kept = 0;
  for (int i = 0; i < entries.size(); ++i) {
    if (keep(entries[i])) entries.SwapElements(i, kept++);
  }
  entries.DeleteSubrange(kept, entries.size() - kept);
}

}  // namespace nbla::utils
