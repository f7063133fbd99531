// Zip archives, as bytes in memory. The names of members never become paths.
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

  // `bytes` must outlive it. Raises if the archive is past the limits of docs/files.md.
  explicit Archive(std::string_view bytes);

  const std::vector<Member>& members() const { return members_; }
  // The content, which has passed its checksum.
  std::string unpack(const Member& member) const;

 private:
  std::shared_ptr<zip> zip_;
  std::vector<Member> members_;
};

}  // namespace nbla::utils
