#include "backend/cuda/chooser.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/cuda/finishing.h"
#include "backend/cuda/opaque.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostCached = 512;
constexpr size_t kCandidates = 8;

Job job_of(const LoopNest& nest, const Launch& launch) {
  Job job{
      &nest, launch.bindings, {{}, launch.step->output.type.dtype}, launch.inputs, launch.output};
  for (const Access& input : launch.step->inputs) job.signature.inputs.push_back(input.type.dtype);
  return job;
}

Job finishing_job(const LoopNest& nest, const Launch& launch) {
  Job job = job_of(nest, launch);
  job.signature.inputs.push_back(job.signature.output);
  job.signature.in_place = true;
  job.inputs.push_back(job.output);
  return job;
}

// What a step is at any size.
Fingerprint layer_of(const Step& step) {
  const Epilogue epilogue = epilogue_of(*step.node);
  Fingerprint key = epilogue.activation ? epilogue.activation->fingerprint : Fingerprint();
  key = key.with(epilogue.bias).with(epilogue.residual);
  key = key.with(static_cast<uint64_t>(step.output.type.dtype));
  if (const auto* attention = step.node->as<Attention>())
    key = key.with(std::bit_cast<uint32_t>(attention->scale));
  if (const auto* conv = step.node->as<Conv>())
    for (const Window& window : conv->windows) key = key.with(window.stride).with(window.dilation);
  for (const Access& input : step.inputs) {
    key = key.with(input.type.rank());
    for (const Dim& size : input.type.shape) key = key.with(size.fingerprint());
  }
  return key;
}

// Everything that a routine depends on.
Fingerprint key_of(Fingerprint layer, const Request& request) {
  const Problem& problem = request.problem;
  Fingerprint key = layer.with(request.workspace_bytes);
  std::vector<Piece> pieces = problem.in;
  pieces.push_back(problem.out);
  for (const Piece& piece : pieces) {
    key = key.with(alignment_of(piece, problem.dtype));
    for (size_t axis = 0; axis < piece.shape.size(); ++axis)
      key = key.with(piece.shape[axis]).with(piece.strides[axis]);
  }
  for (size_t i = 0; i < problem.before.size(); ++i)
    key = key.with(problem.before[i]).with(problem.after[i]);
  return key;
}

// A library may find only at a launch that it cannot run a kernel. The first launch also loads the
// kernel, which a capture does not allow.
bool succeeds(const Queue& queue, const std::function<void()>& launching) {
  try {
    launching();
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::Internal) throw;
    queue.wait();
    return false;
  }
}

}  // namespace

bool suits_libraries(const Step& step) {
  const auto* conv = step.node->as<Conv>();
  return step.node->role() == Role::Matrix && compute_type(step.output.type.dtype) == DType::F32 &&
         !(conv && conv->is_depthwise(step.inputs[1].type.shape));
}

Chooser::Chooser(const Device& device, Precision precision)
    : precision_(precision), generator_(device), blas_(device), dnn_(device) {}

std::vector<Kernel> Chooser::choose(const std::vector<Launch>& launches, std::byte* fault_word,
                                    const Queue& queue) {
  std::set<std::string> likely;
  for (const Launch& launch : launches) {
    if (launch.step->node->role() == Role::Opaque)
      likely.insert(OpaqueKernel::of(launch).text);
    else if (!suits_libraries(*launch.step))
      likely.insert(generator_.text_of(job_of(launch.step->nest, launch)));
    else if (launch.step->node->as<Conv>())
      if (const std::optional<LoopNest> nest = finishing_nest(*launch.step, Finish::Nothing))
        likely.insert(generator_.text_of(finishing_job(*nest, launch)));
  }
  generator_.warm(likely);

  std::vector<Kernel> kernels;
  uint32_t faults = 0;
  for (const Launch& launch : launches) {
    check_cancelled();
    const Step& step = *launch.step;
    try {
      std::optional<Kernel> kernel =
          step.node->role() == Role::Opaque ? opaque(launch) : from_libraries(launch, queue);
      if (!kernel) {
        Job job = job_of(step.nest, launch);
        job.fault_word = fault_word;
        job.first_fault = faults;
        kernel = {format("generated {}", step.node->op->name()), generator_.bind(job)};
      }
      kernel->enqueue(queue.stream());
      kernels.push_back(std::move(*kernel));
    } catch (const Error& error) {
      // A library has no status for a broken context, but the driver has.
      if (error.code() != Code::DeviceLost) queue.wait();
      throw error.at(step.node->blame());
    }
    faults += step.nest.faults.size();
  }
  queue.wait();
  return kernels;
}

Kernel Chooser::opaque(const Launch& launch) {
  const OpaqueKernel kernel = OpaqueKernel::of(launch);
  std::vector<Enqueue> passes;
  passes.reserve(kernel.passes.size());
  for (const auto& [blocks, arguments] : kernel.passes)
    passes.push_back(generator_.bind(kernel.text, blocks, kernel.threads, arguments));
  return {launch.step->node->op->name(), [passes](CUstream stream) {
            for (const Enqueue& pass : passes) pass(stream);
          }};
}

Routines Chooser::routines(Family family, const Request& request) {
  if (family == Family::Blas) return blas_.routines(request);
  return dnn_.routines(request, family == Family::FusedDnn ? Finish::All : Finish::Nothing);
}

Kernel Chooser::bind(const Routine& routine, const Launch& launch, const Problem& problem) {
  const int64_t size = size_of(problem.dtype);
  Call call{{}, launch.output + problem.out.offset * size, launch.workspace};
  for (size_t i = 0; i < problem.in.size(); ++i)
    call.inputs.push_back(launch.inputs[i] + problem.in[i].offset * size);
  const std::optional<LoopNest> rest = finishing_nest(*launch.step, routine.finish);
  const Enqueue finish = rest ? generator_.bind(finishing_job(*rest, launch)) : nullptr;
  return {routine.name + (finish ? " + epilogue" : ""),
          [start = routine.enqueue, call, finish](CUstream stream) {
            start(call, stream);
            if (finish) finish(stream);
          }};
}

std::optional<Kernel> Chooser::from_libraries(const Launch& launch, const Queue& queue) {
  const Step& step = *launch.step;
  const auto problem = suits_libraries(step) ? localise(step, *launch.bindings) : std::nullopt;
  if (!problem) return std::nullopt;
  Request request{*step.node, *problem, precision_, launch.workspace_bytes};
  request.is_fixed = fixed(step.output.extent).has_value();
  const Fingerprint layer = layer_of(step);
  const Fingerprint key = key_of(layer, request);
  if (by_problem_.contains(key)) return bind(by_problem_.at(key), launch, *problem);
  if (by_problem_.size() > kMostCached) by_problem_.clear();

  // Only a layer's first size is timed. Others take the first choice of the library that won.
  if (by_layer_.contains(layer))
    for (const Routine& routine : routines(by_layer_.at(layer), request)) {
      Kernel kernel = bind(routine, launch, *problem);
      if (!succeeds(queue, [&] { kernel.enqueue(queue.stream()); })) continue;
      by_problem_[key] = routine;
      return kernel;
    }

  request.most = kCandidates;
  std::optional<Kernel> best;
  double best_time = std::numeric_limits<double>::infinity();
  for (const Family family : {Family::Blas, Family::FusedDnn, Family::PlainDnn})
    for (const Routine& routine : routines(family, request)) {
      Kernel kernel = bind(routine, launch, *problem);
      double time = 0;
      const auto measure = [&] {
        kernel.enqueue(queue.stream());
        time = queue.measure(kernel.enqueue);
      };
      if (!succeeds(queue, measure) || time >= best_time) continue;
      best = std::move(kernel);
      best_time = time;
      by_problem_[key] = routine;
      by_layer_[layer] = family;
    }
  return best;
}

}  // namespace keel::core::cuda
