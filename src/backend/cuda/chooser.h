// Chooses the kernels for each launch. One thread at a time may call this and what it returns, with
// the device's context current.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "backend/cuda/blas.h"
#include "backend/cuda/choices.h"
#include "backend/cuda/dnn.h"
#include "backend/cuda/generator.h"
#include "backend/cuda/hopper/design.h"
#include "plan/backend.h"

namespace keel::core::cuda {

// What runs one launch.
struct Kernel {
  Kernel() = default;
  Kernel(std::string its_name, std::function<Enqueue()> binder)
      : name(std::move(its_name)), bind(std::move(binder)), enqueue(bind()) {}

  std::string name;
  std::function<Enqueue()> bind;  // To the addresses that the launch has now.
  Enqueue enqueue;
};

// Names the launch's node in any error of `work`.
void blaming(const Launch& launch, const Queue& queue, const std::function<void()>& work);

// Whether a vendor library may have something for the step.
bool suits_libraries(const Step& step);

class Chooser {
 public:
  Chooser(const Device& device, Precision precision);

  // Runs the launches before one whose candidates it times, so that those meet real data. Faults
  // are numbered through all the launches' nests in turn. The kernels refer to the launches.
  std::vector<Kernel> choose(const std::vector<Launch>& launches, std::byte* fault_word,
                             const Queue& queue);

  // Any thread may call these three. A card with no TF32 computes in FP32 in its place.
  Precision precision() const { return precision_; }
  // One for each vendor library that it must do without.
  std::vector<std::string> warnings() const;
  bool has_dnn() const { return dnn_.has_value(); }

  std::string export_cache() const;
  void import_cache(std::string_view bytes);

 private:
  // A matrix step at one size.
  struct Task {
    const Launch& launch;
    Request request;
    Fingerprint layer;
    Fingerprint key;
    hopper::Designs designs;    // Those to try, the likeliest first.
    hopper::Designs spares;     // Compiled for other sizes.
    hopper::Designs stand_ins;  // For a library that won at another size, and has nothing now.
  };

  // Calls `work`, unless the library has failed before. If it is unavailable, that becomes a
  // warning.
  void with_library(Component library, const std::function<void()>& work);
  std::optional<Task> task_for(const Launch& launch);
  std::string cache_key_of(const Task& task) const;
  void recall_from_disk(const Task& task);
  void shortlist(Task& task, const hopper::Designs& all) const;
  std::set<std::string> texts_for(const Launch& launch, const std::optional<Task>& task);
  std::function<Enqueue()> binder_of(const std::string& text, std::function<Invocation()> call);
  std::function<Enqueue()> binder_of(const Job& job);
  Kernel opaque(const Launch& launch);
  Kernel bind(const hopper::Design& design);
  Kernel bind(const Routine& routine, const Task& task);
  Routines routines(Family family, Request request, size_t most);
  std::optional<Kernel> matrix_kernel(const Task& task, const Queue& queue);
  std::optional<Kernel> recall(const Task& task, const Queue& queue);
  std::optional<Kernel> race(const Task& task, const Queue& queue);

  const Device& device_;
  Precision precision_;
  FileCache cache_;
  std::string machine_;  // All besides the problem that a timed choice depends on.
  Modules modules_;
  Generator generator_;
  mutable std::mutex warnings_mutex_;
  std::map<Component, std::string> warnings_;
  std::optional<Blas> blas_;
  std::optional<Dnn> dnn_;
  Choices choices_;
  std::map<Fingerprint, Routine> routines_;  // By problem, as a library is slow to make them.
};

}  // namespace keel::core::cuda
