// The JSON reports of docs/api.md.
#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"

namespace keel::core {

std::string inspection_report(const ModelSummary& summary);
std::string plan_report(Engine& engine, const Forecast& forecast);
std::string statistics_report(Engine& engine);
std::string profile_report(const std::vector<ProfileEntry>& entries,
                           const std::optional<Peaks>& peaks);

}  // namespace keel::core
