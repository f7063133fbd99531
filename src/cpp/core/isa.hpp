// Which instruction set the kernels use, and a record of which algorithms they chose.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/algorithm_note.hpp"

namespace nbla::core {

enum class Isa { baseline, avx2, avx512 };

// NBLA_ISA, else the widest that this processor has.
Isa active_isa();
std::string active_isa_name();
void select_isa(std::string_view name);
std::vector<std::string> supported_isa_names();

// Collects this thread's notes for as long as it lives.
class AlgorithmLog {
 public:
  AlgorithmLog();
  ~AlgorithmLog();
  AlgorithmLog(const AlgorithmLog&) = delete;

  std::vector<std::string> names;

 private:
  friend void note_algorithm(const char* name);
  AlgorithmLog* outer_;
};

}  // namespace nbla::core
