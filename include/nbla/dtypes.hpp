// dtypes and get_dtype: the types of elements.
#pragma once

#include "nbla/common.hpp"
