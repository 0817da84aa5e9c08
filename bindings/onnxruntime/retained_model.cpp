#include "onnxruntime/retained_model.h"

namespace keel::ort {

RetainedModel::RetainedModel(const Model& model, std::string path)
    : model_(model), path_(std::move(path)), hash_(path_.empty() ? 0 : model.hash()) {}

void RetainedModel::unload() {
  if (!path_.empty()) model_.reset();
}

std::optional<Model> RetainedModel::get() const {
  if (model_) return model_;
  try {
    if (Model read(path_); read.hash() == hash_) return read;
  } catch (const Error& error) {
    if (error.code() == KEEL_CANCELLED) throw;
  }
  return std::nullopt;
}

}  // namespace keel::ort
