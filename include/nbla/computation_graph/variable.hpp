// CgVariable: a variable of a graph, with forward and backward.
#pragma once

#include "nbla/common.hpp"
