#pragma once

namespace nbla::core {

// A kernel that has several algorithms names the one it runs, on the calling thread. See AlgorithmLog.
void note_algorithm(const char* name);

}  // namespace nbla::core
