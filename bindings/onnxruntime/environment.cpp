// Statuses, environments and logging.
#include <atomic>
#include <cstdio>

#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

struct ThreadingOptions {
  int threads = 0;
};

void add_status_entries(Table& table) {
  table.add_plain(
      "CreateStatus", +[](int code, const char* message) {
        try {
          return new Status{code, message ? message : ""};
        } catch (...) {
          return current_status();
        }
      });
  table.add_plain("GetErrorCode", +[](const Status* status) { return status ? status->code : 0; });
  table.add_plain(
      "GetErrorMessage",
      +[](const Status* status) { return status ? status->message.c_str() : ""; });
  table.add_plain("ReleaseStatus", +[](Status* status) { release(status); });
}

void add_thread_entries(Table& table) {
  table.add("CreateThreadingOptions", [](ThreadingOptions*& out) { out = new ThreadingOptions; });
  table.add_release<ThreadingOptions>("ReleaseThreadingOptions");
  table.add("SetGlobalIntraOpNumThreads",
            [](ThreadingOptions& options, int count) { options.threads = count; });
  table.ignore<int>({"SetGlobalInterOpNumThreads", "SetGlobalSpinControl"});
  table.ignore<>({"SetGlobalDenormalAsZero"});
  table.ignore<const char*>({"SetGlobalIntraOpThreadAffinity"});
}

}  // namespace

void Logger::warn(const std::string& message) const {
  if (level > kWarningLevel) return;
  if (function) return function(param, kWarningLevel, "keel", "", "", message.c_str());
  std::fprintf(stderr, "keel: warning: %s\n", message.c_str());
}

void add_environment_entries(Table& table) {
  add_status_entries(table);
  add_thread_entries(table);
  table.add("CreateEnv", [](int level, const char*, Env*& out) { out = new Env{{level}}; });
  table.add("CreateEnvWithCustomLogger",
            [](LoggingFunction log, void* param, int level, const char*, Env*& out) {
              out = new Env{{level, log, param}};
            });
  table.add("CreateEnvWithGlobalThreadPools",
            [](int level, const char*, const ThreadingOptions& pools, Env*& out) {
              out = new Env{{level}, pools.threads};
            });
  table.add(
      "CreateEnvWithCustomLoggerAndGlobalThreadPools",
      [](LoggingFunction log, void* param, int level, const char*, const ThreadingOptions& pools,
         Env*& out) { out = new Env{{level, log, param}, pools.threads}; });
  table.add("UpdateEnvWithCustomLogLevel", [](Env& env, int level) { env.logger.level = level; });
  table.add_release<Env>("ReleaseEnv");
  // Keel has no telemetry to turn on or off.
  table.ignore<>({"EnableTelemetryEvents", "DisableTelemetryEvents"});
  table.ignore<int>({"SetLanguageProjection"});
  table.add_plain(
      "GetBuildInfoString", +[] { return "Keel's implementation of the ONNX Runtime C API"; });

  table.add("GetAvailableProviders", [](const char**& names, int& count) {
    static const char* all[] = {kTensorRtProvider, kCudaProvider, kCpuProvider};
    static std::atomic<bool> has_warned = false;
    const Available available = available_providers();
    if (!available.warning.empty() && !has_warned.exchange(true)) Logger().warn(available.warning);
    count = static_cast<int>(available.names.size());
    names = std::end(all) - count;
  });
  table.add("ReleaseAvailableProviders", [](char**, int) {});
}

}  // namespace keel::ort
