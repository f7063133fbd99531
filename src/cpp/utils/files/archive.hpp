// Zip archives. The names of members never become paths.
#pragma once

#include <memory>

#include "utils/common.hpp"

struct zip;

namespace nbla::utils {

class Archive {
 public:
  struct Member {
    std::string name;
    uint64_t index, size;
  };

  static bool is_archive(std::string_view bytes) { return bytes.starts_with("PK\x03\x04"); }
  static std::string pack(const Named<std::string>& members);

  // Both raise if the archive is past the limits of docs/files.md. `bytes` must outlive it.
  static Archive in_memory(std::string_view bytes);
  static Archive in_file(const std::string& path, uint64_t size);

  const std::vector<Member>& members() const { return members_; }
  // The content, which has passed its checksum.
  std::string unpack(const Member& member) const;

 private:
  Archive(zip* archive, uint64_t file_size);

  std::shared_ptr<zip> zip_;
  std::vector<Member> members_;
};

}  // namespace nbla::utils
