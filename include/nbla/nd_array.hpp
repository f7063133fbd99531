// NdArray: a shape over a buffer.
#pragma once

#include "nbla/common.hpp"
