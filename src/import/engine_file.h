// Saved engines, whose format is in docs/engines.md.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "import/model_source.h"

namespace keel::core {

// What a saved engine has beside its model, by name. One that a reader does not know is ignored.
using Sections = std::map<std::string, std::string>;

struct EngineFile {
  std::shared_ptr<ModelSource> source;
  Sections sections;
};

// Takes any model's file or folder; one that is not a saved engine has no sections. With `weights`
// it is a Darknet model.
EngineFile open_model(const std::string& given,
                      const std::optional<std::string>& weights = std::nullopt);
// Throws `invalid_model` for any damage. The model's files share memory with `file`.
EngineFile parse_engine(const os::Bytes& file, const std::string& path);
// The model must have been lowered, which reads the last of its files.
void write_engine(const EngineFile& engine, const std::string& path);
// Of all that decides its results, so without paths and attachments. It must have been lowered too.
uint64_t hash_of(const EngineFile& engine);

}  // namespace keel::core
