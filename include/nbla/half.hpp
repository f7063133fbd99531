// Half: IEEE binary16, for storage only.
#pragma once

#include "nbla/common.hpp"
