// NVIDIA's libraries are opened at run time, so that a missing one is a message rather than a plugin that
// does not load. The search is the system's, with the folders of NVIDIA's wheels added at link time.
#pragma once

#include <string>

namespace nbla::cuda {

class Library {
 public:
  // Opens lib`stem`.so.`major`. Raises, with how to get it, if it cannot.
  Library(const char* stem, int major);

  // Opens a part that the library would load later, and abort without.
  void load_part(const char* stem, int major) const;

  void* function(const char* name) const;
  // Of the file that was opened.
  std::string path() const;

 private:
  std::string file_;
  void* handle_;
};

// Declares a member that points to the function `name` of the member `library`. Headers may rename a function
// by a macro, which is expanded first.
#define NBLA_IMPORT(name) NBLA_IMPORT_EXPANDED(name)
#define NBLA_IMPORT_EXPANDED(name) \
  decltype(&::name) const name = reinterpret_cast<decltype(&::name)>(library.function(#name))

}  // namespace nbla::cuda
