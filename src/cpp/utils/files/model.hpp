// Everything that a model file can hold, to and from any of the formats.
#pragma once

#include "utils/files/messages.hpp"

namespace nbla::utils {

// Arrays are kept beside the message, whichever format they came in.
struct ModelContent {
  // The suffix of a name, or the start of the bytes, tells the format.
  static ModelContent from_file(const std::string& path);
  static ModelContent from_memory(const void* buffer, size_t size);

  // Where names meet, `later` wins.
  void merge(const ModelContent& later);

  // As much as the format of `suffix` holds. Only an .nnp gets the states and the attachments.
  std::string encoded(const std::string& suffix) const;
  void save(const std::string& path) const;

  proto::NNablaProtoBuf message;
  StoredParameters parameters;
  Named<StoredStates> states;      // by the name of the optimizer
  Named<std::string> attachments;  // the .json members of an .nnp
};

}  // namespace nbla::utils
