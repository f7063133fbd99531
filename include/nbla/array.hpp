// Array and dtypes: raw pointers to elements, and their types.
#pragma once

#include "nbla/common.hpp"
