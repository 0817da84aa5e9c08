// The JSON reports of docs/api.md.
#pragma once

#include <string>
#include <vector>

#include "import/engine_file.h"
#include "runtime/session.h"

namespace keel::core {

std::string inspection_report(const ModelSummary& summary);
// With what is only known once it has been lowered. `graph` is null if inputs decide its form.
std::string model_report(const ModelSummary& summary, const Graph* graph, const EngineFile& file);
std::string system_report();
std::string gpu_report();
std::string plan_report(Engine& engine, const Forecast& forecast);
std::string statistics_report(Engine& engine);
std::string profile_report(const std::vector<ProfileEntry>& entries,
                           const std::optional<Peaks>& peaks);

}  // namespace keel::core
