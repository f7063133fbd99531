// CgFunction: a node of a graph.
#pragma once

#include "nbla/function.hpp"
