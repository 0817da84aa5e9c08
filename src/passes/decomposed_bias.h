// A decomposed relative-position bias, as in SAM, ViTDet and MViT, is a sum of terms that each have
// one value for a query and a row of keys, or a column. Stored, it is as large as the scores.
#pragma once

#include "graph/builder.h"

namespace keel::core {

// Given an Attention's operands, returns a q, k and v whose scores, with a scale of 1 and no bias,
// are the same. Each term's values are appended to the queries, and one-hot vectors that pick among
// them to the keys. Empty unless the bias is decomposed.
Values with_bias_in_heads(const Values& operands, float scale);

}  // namespace keel::core
