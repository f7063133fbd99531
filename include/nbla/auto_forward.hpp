// AutoForward, which makes each function run as soon as it is called.
#pragma once

#include "nbla/common.hpp"
