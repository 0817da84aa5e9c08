// Sessions, and what they say of their models.
#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

using Ports = std::vector<Port> Description::*;

struct Metadata {
  Entries about;
  Entries custom;
};

void create(const Env& env, const ModelLocation& source, const SessionOptions* options,
            LoadedSession*& out) {
  out = new LoadedSession(env, source, options ? *options : SessionOptions());
}

std::vector<Provider> providers_of(const SessionOptions& options) {
  if (options.providers.empty() && options.prefers_gpu && available_providers().names.size() > 1)
    return {{kCudaProvider, {}}};
  return options.providers;
}

ModelLocation file_at(std::string_view path) {
  if (path.empty()) fail(kNoSuchFile, "the model's path is empty");
  return {std::string(path), {}};
}

template <Ports List>
const Port& port_at(const LoadedSession& session, size_t index) {
  const std::vector<Port>& ports = session.inference.description().*List;
  if (index >= ports.size())
    fail(kInvalidArgument, "index " + std::to_string(index) + " is out of range");
  return ports[index];
}

template <Ports List>
void add_port_entries(Table& table, const std::string& kind) {
  const std::string name = "SessionGet" + kind;
  table.add(name + "Count", [](const LoadedSession& session, size_t& out) {
    out = (session.inference.description().*List).size();
  });
  table.add(name + "Name",
            [](const LoadedSession& session, size_t index, Allocator& allocator, char*& out) {
              out = copy_text(allocator, port_at<List>(session, index).name);
            });
  table.add(name + "TypeInfo", [](const LoadedSession& session, size_t index, TypeInfo*& out) {
    out = new TypeInfo(port_at<List>(session, index).info);
  });
}

constexpr const char* kFields[][2] = {{"ProducerName", "producer"},
                                      {"GraphName", "graph_name"},
                                      {"Domain", "domain"},
                                      {"Description", "description"},
                                      {"GraphDescription", "graph_description"}};

template <size_t... Field>
void add_field_entries(Table& table) {
  (table.add(std::string("ModelMetadataGet") + kFields[Field][0],
             [](const Metadata& metadata, Allocator& allocator, char*& out) {
               const auto found = metadata.about.find(kFields[Field][1]);
               out = copy_text(allocator, found == metadata.about.end() ? "" : found->second);
             }),
   ...);
}

void add_metadata_entries(Table& table) {
  table.add("SessionGetModelMetadata", [](const LoadedSession& session, Metadata*& out) {
    out = new Metadata{session.inference.description().about,
                       session.inference.description().metadata};
  });
  table.add_release<Metadata>("ReleaseModelMetadata");
  add_field_entries<0, 1, 2, 3, 4>(table);
  table.add("ModelMetadataGetVersion", [](const Metadata& metadata, int64_t& out) {
    out = metadata.about.contains("version") ? std::stoll(metadata.about.at("version")) : INT64_MAX;
  });
  table.add("ModelMetadataLookupCustomMetadataMap",
            [](const Metadata& metadata, Allocator& allocator, const char* key, char*& out) {
              const auto found = metadata.custom.find(text_of(key));
              out = found == metadata.custom.end() ? nullptr : copy_text(allocator, found->second);
            });
  table.add("ModelMetadataGetCustomMetadataMapKeys",
            [](const Metadata& metadata, Allocator& allocator, char**& keys, int64_t& count) {
              keys = allocate_array<char*>(allocator, metadata.custom.size());
              count = 0;
              for (const auto& [key, value] : metadata.custom)
                keys[count++] = copy_text(allocator, key);
            });
}

}  // namespace

LoadedSession::LoadedSession(const Env& env, ModelLocation source, const SessionOptions& options)
    : inference({std::move(source.path), source.bytes, options.weights},
                {providers_of(options), options.uses_env_threads ? env.threads : options.threads,
                 options.config, options.sizes, options.optimised_path}),
      memory(memory_of_gpu(inference.gpu())) {
  Logger logger = options.logger.function ? options.logger : env.logger;
  logger.level = options.log_level.value_or(env.logger.level);
  for (const std::string& warning : inference.warnings()) logger.warn(warning);
  if (options.wants_profile) logger.warn("Keel does not write a profile");
}

void add_model_entries(Table& table) {
  table.add("CreateSession",
            [](const Env& env, Path path, const SessionOptions* options, LoadedSession*& out) {
              create(env, file_at(path.utf8()), options, out);
            });
  table.add("CreateSessionWithPrepackedWeightsContainer",
            [](const Env& env, Path path, const SessionOptions* options, void*,
               LoadedSession*& out) { create(env, file_at(path.utf8()), options, out); });
  table.add("CreateSessionFromArray",
            [](const Env& env, const char& model, size_t bytes, const SessionOptions* options,
               LoadedSession*& out) { create(env, {"", {&model, bytes}}, options, out); });
  table.add("CreateSessionFromArrayWithPrepackedWeightsContainer",
            [](const Env& env, const char& model, size_t bytes, const SessionOptions* options,
               void*, LoadedSession*& out) { create(env, {"", {&model, bytes}}, options, out); });
  table.add("SessionEndProfiling", [](LoadedSession&, Allocator& allocator, char*& file) {
    file = copy_text(allocator, "");
  });
  table.add_release<LoadedSession>("ReleaseSession");
  add_port_entries<&Description::inputs>(table, "Input");
  add_port_entries<&Description::outputs>(table, "Output");
  add_port_entries<&Description::optional_inputs>(table, "OverridableInitializer");
  add_metadata_entries(table);
}

}  // namespace keel::ort
