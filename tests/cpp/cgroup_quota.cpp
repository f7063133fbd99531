// Usage: cgroup_quota FOLDER. Prints how many of 64 cores are usable, with FOLDER in the place of /.
#include <cstdio>
#include <string>

namespace nbla::core {
int capped_by_cgroups(int cores, const std::string& system_root);
}

int main(int, char** arguments) { std::printf("%d\n", nbla::core::capped_by_cgroups(64, arguments[1])); }
