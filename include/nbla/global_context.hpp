// GlobalContext, which holds the context of functions that are called without one.
#pragma once

#include "nbla/common.hpp"
