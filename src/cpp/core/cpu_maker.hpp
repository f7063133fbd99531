// Who made the processor. The toolchain for Windows has no library behind __builtin_cpu_is.
#pragma once

namespace nbla::core {

enum class CpuMaker { intel, amd, other };
CpuMaker cpu_maker();

}  // namespace nbla::core
