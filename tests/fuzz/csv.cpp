// Reads CSV files with nbla_utils: as a data set, and as a matrix that a data set names.
#include <fstream>

#include "core/host.hpp"
#include "mutation.hpp"
#include "utils/data/sources.hpp"
#include "utils/data/table.hpp"
#include "utils/files/text.hpp"

namespace nbla::fuzz {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::ofstream("data.csv", std::ios::binary) << as_bytes(data, size);
  try {
    const auto source = utils::DataSource::open("data.csv", true);
    for (int64_t row = 0; row < source->size(); ++row) source->sample(row);
  } catch (const Exception&) {
  }
  try {
    utils::Table::matrix(utils::decode(as_bytes(data, size)).text);
  } catch (const Exception&) {
  }
  return 0;
}

}  // namespace nbla::fuzz
