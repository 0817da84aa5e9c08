// An engine in a worker process. If the worker dies or loses its device, the calls that meet this
// throw `device_lost`, and the next starts a new worker from the model's bytes.
#pragma once

#include "runtime/service.h"

namespace keel::core {

// The `keel-worker` that was built or installed with this code. Throws `device_unavailable`.
std::string find_worker();

// `command` starts a program that calls `serve_engine`.
std::unique_ptr<EngineService> make_isolated_engine(std::shared_ptr<const ModelSource> source,
                                                    const Options& options,
                                                    std::vector<std::string> command);

}  // namespace keel::core
