#pragma once

#include <optional>

#include "ops/sampling.hpp"
#include "schema/resize.hpp"

namespace nbla::ops {

// What Resample does along `axis`, if it changes that axis: a row for each index of the result, with offsets
// into x.
std::optional<SparseMatrix> resampling_matrix(const schema::Resample& args, int axis, const Layout& x);

}  // namespace nbla::ops
