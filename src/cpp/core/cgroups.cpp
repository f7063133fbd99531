#include "core/cgroups.hpp"

#include <algorithm>
#include <cstdio>
#include <vector>

#include "core/integers.hpp"
#include "core/system_files.hpp"

namespace nbla::core {
namespace {

bool lists_cpu(const std::string& controllers) {
  return std::ranges::count(split_fields(controllers, ','), "cpu") > 0;
}

// The group `top` and those below it show as the folder `point`. Neither ends in a slash.
struct Mount {
  int version;
  std::string top, point;
};

std::string without_last_slash(std::string path) {
  if (path.ends_with('/')) path.pop_back();
  return path;
}

// A line of mountinfo is "id parent device top point options ... - type source controllers". The usual places
// count too, for a container that has no /proc.
std::vector<Mount> cpu_mounts(const std::string& system_root) {
  std::vector<Mount> mounts{{1, "", "/sys/fs/cgroup/cpu"}, {2, "", "/sys/fs/cgroup"}};
  for (const std::string& line : split_fields(system_file_text(system_root + "/proc/self/mountinfo"), '\n')) {
    const std::vector<std::string> fields = split_fields(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    if (type == "cgroup2" || (type == "cgroup" && lists_cpu(fields.back())))
      mounts.push_back(
          {type == "cgroup" ? 1 : 2, without_last_slash(fields[3]), without_last_slash(fields[4])});
  }
  return mounts;
}

// A line of `memberships` is "id:controllers:group", and version 2 names no controllers.
std::string own_group(const std::string& memberships, int version) {
  for (const std::string& line : split_fields(memberships, '\n')) {
    const std::vector<std::string> fields = split_fields(line, ':');
    if (fields.size() >= 3 && (version == 1 ? lists_cpu(fields[1]) : fields[1].empty()))
      return without_last_slash(line.substr(fields[0].size() + fields[1].size() + 2));
  }
  return "";
}

// The limit is "quota period" in microseconds; "max" or -1 stands for no quota.
int capped_by_quota(int cores, const std::string& folder, int version) {
  const std::string limit = version == 2 ? system_file_text(folder + "/cpu.max")
                                         : system_file_text(folder + "/cpu.cfs_quota_us") + " " +
                                               system_file_text(folder + "/cpu.cfs_period_us");
  long quota = 0, period = 0;
  if (std::sscanf(limit.c_str(), "%ld %ld", &quota, &period) != 2 || quota <= 0 || period <= 0) return cores;
  return static_cast<int>(std::min<int64_t>(cores, ceil_div(quota, period)));
}

}  // namespace

int capped_by_cgroups(int cores, const std::string& system_root) {
  const std::string memberships = system_file_text(system_root + "/proc/self/cgroup");
  for (const Mount& mount : cpu_mounts(system_root)) {
    const std::string group = own_group(memberships, mount.version);
    if (!(group + "/").starts_with(mount.top + "/")) continue;
    for (std::string below = group.substr(mount.top.size());; below.erase(below.rfind('/'))) {
      cores = capped_by_quota(cores, system_root + mount.point + below, mount.version);
      if (below.empty()) break;
    }
  }
  return cores;
}

}  // namespace nbla::core
