// Threads and cached memory.
#pragma once

#include "nbla/init.hpp"
