// What every program gets, whichever header of the C++ API it includes.
#pragma once

#if __cplusplus < 202002L
#error "nbla needs C++20. Put the flags of `nbla config --cflags` after your own -std flag."
#endif

// Programs written for nnabla count on getting these from its headers.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/cg_function.hpp"
#include "nbla/exception.hpp"
#include "nbla/singleton_manager.hpp"

#define NBLA_API

namespace nbla {

using std::make_pair, std::make_shared, std::pair, std::shared_ptr, std::string, std::tuple, std::unique_ptr,
    std::unordered_map, std::unordered_set, std::vector, std::weak_ptr;

using Size_t = int64_t;
using Shape_t = vector<int64_t>;
using Half = core::Half;

// The items with `separator` between them: string_join(x->shape(), ", ").
template <class Range>
string string_join(const Range& items, const string& separator) {
  std::ostringstream text;
  bool first = true;
  for (const auto& item : items) text << (std::exchange(first, false) ? "" : separator) << item;
  return text.str();
}

// The number of elements; with an axis, of those from that axis on.
inline Size_t compute_size_by_shape(const Shape_t& shape, Size_t axis = 0) {
  const core::Shape sizes = shape;
  return sizes.count(sizes.boundary(std::max<Size_t>(axis, 0), "compute_size_by_shape: axis"), sizes.ndim());
}

}  // namespace nbla
