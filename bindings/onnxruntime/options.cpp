// Options of sessions and of providers.
#include <cstring>

#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

using Keys = const char* const*;

std::string address_text(const void* pointer) {
  return std::to_string(reinterpret_cast<uintptr_t>(pointer));
}

template <typename Struct>
Entries common_entries(const Struct& given) {
  return {{"device_id", std::to_string(given.device_id)},
          {"user_compute_stream",
           address_text(given.has_user_compute_stream ? given.user_compute_stream : nullptr)}};
}

// The V2 options of both providers are opaque, and set by key.
void add_keyed_entries(Table& table, const std::string& kind) {
  const std::string name = kind + "ProviderOptions";
  table.add("Create" + name, [](Entries*& out) { out = new Entries; });
  table.add_release<Entries>("Release" + name);
  table.add("Update" + name, [](Entries& entries, Keys keys, Keys values, size_t count) {
    update(entries, keys, values, count);
  });
  table.add("Update" + name + "WithValue", [](Entries& entries, std::string_view key, void* value) {
    entries[std::string(key)] = address_text(value);
  });
  table.add("Get" + name + "ByName",
            [](const Entries& entries, std::string_view key, void*& value) {
              if (key != "user_compute_stream")
                fail(kInvalidArgument, std::string(key) + " is not a pointer option");
              value = Setup({{kCudaProvider, entries}}, 0, {}).stream;
            });
  table.add("Get" + name + "AsString",
            [](const Entries& entries, Allocator& allocator, char*& out) {
              std::string text;
              for (const auto& [key, value] : entries)
                text += (text.empty() ? "" : ";") + key + '=' + value;
              out = copy_text(allocator, text);
            });
}

void add_provider_entries(Table& table) {
  table.add("SessionOptionsAppendExecutionProvider_CUDA",
            [](SessionOptions& options, const CudaOptions& given) {
              Entries entries = common_entries(given);
              entries["gpu_mem_limit"] = std::to_string(given.gpu_mem_limit);
              append(options, kCudaProvider, entries);
            });
  table.add("SessionOptionsAppendExecutionProvider_TensorRT",
            [](SessionOptions& options, const TensorRtOptions& given) {
              Entries entries = common_entries(given);
              entries["trt_fp16_enable"] = given.trt_fp16_enable ? "1" : "0";
              entries["trt_int8_enable"] = given.trt_int8_enable ? "1" : "0";
              entries["trt_engine_cache_enable"] = given.trt_engine_cache_enable ? "1" : "0";
              if (given.trt_engine_cache_enable && given.trt_engine_cache_path)
                entries["trt_engine_cache_path"] = given.trt_engine_cache_path;
              append(options, kTensorRtProvider, entries);
            });
  table.add("SessionOptionsAppendExecutionProvider_CUDA_V2",
            [](SessionOptions& options, const Entries& entries) {
              append(options, kCudaProvider, entries);
            });
  table.add("SessionOptionsAppendExecutionProvider_TensorRT_V2",
            [](SessionOptions& options, const Entries& entries) {
              append(options, kTensorRtProvider, entries);
            });
  table.add(
      "SessionOptionsAppendExecutionProvider",
      [](SessionOptions& options, std::string_view name, Keys keys, Keys values, size_t count) {
        Entries entries;
        update(entries, keys, values, count);
        append(options, std::string(name) + (name.ends_with("Provider") ? "" : "ExecutionProvider"),
               entries);
      });
  if (table.version < kFirstWithStreams)
    table.add("SessionOptionsAppendExecutionProvider_CUDA",
              [](SessionOptions& options, const CudaOptions& given) {
                append(options, kCudaProvider,
                       {{"device_id", std::to_string(given.device_id)},
                        {"gpu_mem_limit", std::to_string(given.gpu_mem_limit)}});
              });
  if (table.version < kFirstWithTensorRtOptions)
    table.add("SessionOptionsAppendExecutionProvider_TensorRT",
              [](SessionOptions& options, const TensorRtOptions& given) {
                append(options, kTensorRtProvider, common_entries(given));
              });
  add_keyed_entries(table, "CUDA");
  add_keyed_entries(table, "TensorRT");
}

void add_config_entries(Table& table) {
  table.add("AddSessionConfigEntry",
            [](SessionOptions& options, std::string_view key, std::string_view value) {
              options.config[std::string(key)] = value;
            });
  table.add("HasSessionConfigEntry", [](const SessionOptions& options, const char* key, int& out) {
    out = options.config.contains(text_of(key));
  });
  table.add("GetSessionConfigEntry",
            [](const SessionOptions& options, const char* key, char* value, size_t& size) {
              const auto found = options.config.find(text_of(key));
              if (found == options.config.end())
                fail(kInvalidArgument, "the session has no entry " + text_of(key));
              const size_t room = std::exchange(size, found->second.size() + 1);
              if (value && room < size)
                fail(kInvalidArgument, "the buffer is too small for the entry");
              if (value) std::memcpy(value, found->second.c_str(), size);
            });
}

void add_initializer(SessionOptions& options, const char* name, const Value& value) {
  options.weights.initializers.insert_or_assign(text_of(name), value.tensor);
  options.weight_owners.push_back(value.owner);
}

void add_weight_entries(Table& table) {
  table.add("AddExternalInitializers",
            [](SessionOptions& options, Keys names, const Value* const* values, size_t count) {
              for (size_t i = 0; i < count; ++i)
                add_initializer(options, list_of(names, count)[i],
                                Argument<const Value&>::from(list_of(values, count)[i]));
            });
  table.add("AddExternalInitializersFromFilesInMemory",
            [](SessionOptions& options, const core::os::PathLetter* const* locations,
               char* const* contents, const size_t* sizes, size_t count) {
              for (size_t i = 0; i < count; ++i) {
                const std::span file =
                    list_of(list_of(contents, count)[i], list_of(sizes, count)[i]);
                options.weights.files[Argument<Path>::from(list_of(locations, count)[i]).utf8()] = {
                    file.data(), file.size()};
              }
            });
}

}  // namespace

void append(SessionOptions& options, const std::string& provider, Entries entries) {
  require_provider(provider);
  const Setup checked({{provider, entries}}, 0, {});
  options.providers.push_back({provider, std::move(entries)});
}

void update(Entries& entries, Keys keys, Keys values, size_t count) {
  for (size_t i = 0; i < count; ++i)
    entries[text_of(list_of(keys, count)[i])] = text_of(list_of(values, count)[i]);
}

Status* append_provider(SessionOptions* options, const char* provider, int device) {
  try {
    append(Argument<SessionOptions&>::from(options), provider,
           {{"device_id", std::to_string(device)}});
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

void add_option_entries(Table& table) {
  add_provider_entries(table);
  add_config_entries(table);
  add_weight_entries(table);
  table.add("CreateSessionOptions", [](SessionOptions*& out) { out = new SessionOptions; });
  table.add("CloneSessionOptions", [](const SessionOptions& options, SessionOptions*& out) {
    out = new SessionOptions(options);
  });
  table.add_release<SessionOptions>("ReleaseSessionOptions");
  table.add("SetIntraOpNumThreads",
            [](SessionOptions& options, int count) { options.threads = count; });
  table.add("DisablePerSessionThreads",
            [](SessionOptions& options) { options.uses_env_threads = true; });
  table.add("SetSessionLogSeverityLevel", [](SessionOptions& options, int level) {
    options.log_level = level < 0 ? std::nullopt : std::optional(level);
  });
  table.add("SetUserLoggingFunction",
            [](SessionOptions& options, LoggingFunction log, void* param) {
              options.logger = {kWarningLevel, log, param};
            });
  table.add("AddFreeDimensionOverrideByName",
            [](SessionOptions& options, const char* name, int64_t size) {
              options.sizes.by_name[text_of(name)] = size;
            });
  table.add("AddFreeDimensionOverride",
            [](SessionOptions& options, const char* denotation, int64_t size) {
              options.sizes.by_denotation[text_of(denotation)] = size;
            });
  table.add("EnableProfiling",
            [](SessionOptions& options, const char*) { options.wants_profile = true; });
  table.add("DisableProfiling", [](SessionOptions& options) { options.wants_profile = false; });
  table.add("SetOptimizedModelFilePath",
            [](SessionOptions& options, Path path) { options.optimised_path = path.utf8(); });
  // Keel always optimises, and plans its own memory.
  table.ignore<>(
      {"EnableMemPattern", "DisableMemPattern", "EnableCpuMemArena", "DisableCpuMemArena"});
  table.ignore<int>({"SetSessionExecutionMode", "SetSessionLogVerbosityLevel",
                     "SetSessionGraphOptimizationLevel", "SetInterOpNumThreads"});
  table.ignore<const char*>({"SetSessionLogId"});
  table.ignore<bool>({"SetDeterministicCompute"});
}

}  // namespace keel::ort
