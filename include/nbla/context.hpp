// Context, which says where functions run and in what precision they store their results.
#pragma once

#include "nbla/common.hpp"
