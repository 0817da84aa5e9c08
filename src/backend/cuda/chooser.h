// Chooses the kernels for each launch. One thread at a time may call this and what it returns, with
// the device's context current.
#pragma once

#include <map>
#include <string>

#include "backend/cuda/blas.h"
#include "backend/cuda/dnn.h"
#include "backend/cuda/generator.h"
#include "plan/backend.h"

namespace keel::core::cuda {

struct Kernel {
  std::string name;
  Enqueue enqueue;
};

// Whether a vendor library may have something for the step.
bool suits_libraries(const Step& step);

class Chooser {
 public:
  Chooser(const Device& device, Precision precision);

  // Runs the launches in order as it goes, so that candidates are timed on real data. Faults are
  // numbered through all the launches' nests in turn.
  std::vector<Kernel> choose(const std::vector<Launch>& launches, std::byte* fault_word,
                             const Queue& queue);

 private:
  enum class Family : uint8_t { Blas, FusedDnn, PlainDnn };

  Kernel opaque(const Launch& launch);
  Routines routines(Family family, const Request& request);
  Kernel bind(const Routine& routine, const Launch& launch, const Problem& problem);
  std::optional<Kernel> from_libraries(const Launch& launch, const Queue& queue);

  Precision precision_;
  Generator generator_;
  Blas blas_;
  Dnn dnn_;
  std::map<Fingerprint, Routine> by_problem_;
  std::map<Fingerprint, Family> by_layer_;
};

}  // namespace keel::core::cuda
