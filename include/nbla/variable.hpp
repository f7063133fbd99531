// Variable: a shape, with data and a gradient.
#pragma once

#include "nbla/common.hpp"
