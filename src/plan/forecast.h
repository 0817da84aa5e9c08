// What a run will need, said before it starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"
#include "plan/procedure.h"

namespace keel::core {

struct Forecast {
  struct Output {
    std::string name;
    DType dtype = DType::F32;
    std::vector<std::optional<int64_t>> shape;  // Empty where the data decide.
  };

  int64_t weight_bytes = 0;
  std::optional<int64_t> arena_bytes;  // A session's memory. Empty if the model gives no bound.
  bool is_exact = true;                // Otherwise `arena_bytes` is an upper bound.
  OriginPtr peak;
  size_t steps = 0;
  std::vector<Output> outputs;

  std::optional<int64_t> peak_bytes() const;
};

// Of a procedure of one stage.
Forecast forecast(const Procedure& procedure, const Plan& plan);
// Of a staged one, with the symbols that its inputs give.
Forecast forecast(const Procedure& procedure, const Bindings& bindings, const Backend& backend);

}  // namespace keel::core
