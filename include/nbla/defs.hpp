// NBLA_API.
#pragma once

#include "nbla/common.hpp"
