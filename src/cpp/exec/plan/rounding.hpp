// The precision of graphs of variables. A model graph carries its own (model/narrowing.hpp).
#pragma once

#include "core/precision.hpp"
#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

Precision inference_precision();
void set_inference_precision(Precision precision);

// That setting, or float32 if the forward pass is part of training.
Precision precision_for(const Schedule& forward, Clearing clearing);

// The passes that the setting does not permit, as in Options::disabled_passes.
uint32_t forbidden_passes();

// As `compile`, with the weights of products rounded where that pays.
std::shared_ptr<Plan> compile_rounded(const Schedule& forward, const Options& options, Precision precision);

}  // namespace nbla::exec::plan
