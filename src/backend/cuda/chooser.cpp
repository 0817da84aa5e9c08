#include "backend/cuda/chooser.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/cuda/finishing.h"
#include "backend/cuda/opaque.h"
#include "base/os.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostCached = 2048;
constexpr size_t kCandidates = 8;

// What a step is at any size.
Fingerprint layer_of(const Step& step) {
  const Epilogue epilogue = epilogue_of(*step.node);
  Fingerprint key = epilogue.activation ? epilogue.activation->fingerprint : Fingerprint();
  key = key.with(epilogue.bias).with(epilogue.residual).with(epilogue.scale);
  key = key.with(static_cast<uint64_t>(step.output.type.dtype));
  if (const auto* attention = step.node->as<Attention>())
    key = key.with(std::bit_cast<uint32_t>(attention->scale));
  if (const auto* conv = step.node->as<Conv>())
    for (const Window& window : conv->windows) key = key.with(window.stride).with(window.dilation);
  for (const Access& input : step.inputs) {
    key = key.with(input.type.rank()).with(static_cast<uint64_t>(input.type.dtype));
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

void blaming(const Launch& launch, const Queue& queue, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    // A library has no status for a broken context, but the driver has.
    if (error.code() != Code::DeviceLost) queue.wait();
    throw error.at(launch.step->node->blame());
  }
}

bool suits_libraries(const Step& step) {
  const auto* conv = step.node->as<Conv>();
  return step.node->role() == Role::Matrix && is_plain(*step.node) &&
         compute_type(step.output.type.dtype) == DType::F32 &&
         !(conv && conv->is_depthwise(step.inputs[1].type.shape));
}

Chooser::Chooser(const Device& device, Precision precision)
    : device_(device),
      precision_(precision == Precision::Tf32 && device.architecture < 80 ? Precision::Fp32
                                                                          : precision),
      modules_(device.loading(Component::Nvrtc, [&] { return Modules(device, cache_); })) {
  with_library(Component::Cublas, [&] { blas_.emplace(device); });
  with_library(Component::Cudnn, [&] { dnn_.emplace(device); });
  machine_ = format("Keel {} on {}, {} SMs, driver {}, {}, cuBLAS {}, cuDNN {}", KEEL_VERSION,
                    device.name(), device.processors, device.driver_version,
                    modules_.compiler().identity(), blas_ ? Blas::version() : "",
                    dnn_ ? Dnn::version() : "");
}

void Chooser::with_library(Component library, const std::function<void()>& work) {
  if (warnings_.contains(library)) return;
  try {
    device_.loading(library, work);
  } catch (const Error& error) {
    if (error.code() != Code::DeviceUnavailable) throw;
    const std::scoped_lock lock(warnings_mutex_);
    warnings_[library] = format("running without {}, which may be much slower: {}",
                                library == Component::Cublas ? "cuBLAS" : "cuDNN", error.what());
  }
}

std::vector<std::string> Chooser::warnings() const {
  const std::scoped_lock lock(warnings_mutex_);
  std::vector<std::string> all;
  all.reserve(warnings_.size());
  for (const auto& [library, warning] : warnings_) all.push_back(warning);
  return all;
}

std::vector<Kernel> Chooser::choose(const std::vector<Launch>& launches, std::byte* fault_word,
                                    const Queue& queue) {
  if (choices_.by_problem.size() > kMostCached) {
    choices_.by_problem.clear();
    routines_.clear();
  }
  std::vector<std::optional<Task>> tasks;
  std::set<std::string> likely;
  std::set<std::string> spares;
  for (const Launch& launch : launches) {
    check_cancelled();
    const std::optional<Task>& task = tasks.emplace_back(task_for(launch));
    likely.merge(texts_for(launch, task));
    for (size_t i = 0; task && i < task->spares.size(); ++i) spares.insert(task->spares[i].text());
  }
  likely.insert(spares.begin(), spares.end());
  modules_.warm(likely);

  std::vector<Kernel> kernels;
  uint32_t faults = 0;
  size_t started = 0;
  for (const Launch& launch : launches) {
    check_cancelled();
    const Step& step = *launch.step;
    const std::optional<Task>& task = tasks[kernels.size()];
    if (task && !choices_.by_layer.contains(task->layer))
      for (; started < kernels.size(); ++started)
        blaming(launches[started], queue, [&] { kernels[started].enqueue(queue.stream()); });
    blaming(launch, queue, [&] {
      std::optional<Kernel> kernel;
      if (step.node->role() == Role::Opaque) kernel = opaque(launch);
      if (task) kernel = matrix_kernel(*task, queue);
      if (!kernel)
        kernel.emplace(format("generated {}", step.node->op->name()),
                       binder_of({&step.nest, &launch, false, fault_word, faults}));
      kernels.push_back(std::move(*kernel));
    });
    faults += step.nest.faults.size();
  }
  queue.wait();
  modules_.keep(spares);
  return kernels;
}

std::string Chooser::export_cache() const { return save({choices_, modules_.kept()}, device_); }

void Chooser::import_cache(std::string_view bytes) {
  Cache cache = restore(bytes, device_);
  choices_.by_problem.merge(cache.choices.by_problem);
  choices_.by_layer.merge(cache.choices.by_layer);
  modules_.restore(std::move(cache.cubins));
}

std::optional<Chooser::Task> Chooser::task_for(const Launch& launch) {
  const Step& step = *launch.step;
  const auto problem =
      step.node->role() == Role::Matrix ? localise(step, *launch.bindings) : std::nullopt;
  if (!problem) return std::nullopt;
  Task task{launch, {*step.node, *problem, precision_, launch.workspace_bytes}};
  task.request.is_fixed = fixed(step.output.extent).has_value();
  task.layer = layer_of(step).with(static_cast<uint64_t>(precision_));
  task.key = key_of(task.layer, task.request);
  if (!choices_.by_layer.contains(task.layer)) recall_from_disk(task);
  if (hopper::is_hopper(device_)) {
    hopper::Designs all = step.node->as<Attention>()
                              ? hopper::attention_designs(device_, launch, *problem)
                              : hopper::product_designs(device_, launch, *problem, precision_);
    task.request.has_rival = !all.empty();
    shortlist(task, all);
  }
  if (!task.request.has_rival && !suits_libraries(step)) return std::nullopt;
  return task;
}

std::string Chooser::cache_key_of(const Task& task) const {
  return format("choice\n{}\n{} {}", machine_, task.key.high, task.key.low);
}

// Only a choice that was timed at this very size is taken. One for another size would keep every
// later process from timing its own.
void Chooser::recall_from_disk(const Task& task) {
  const std::optional<std::string> saved = cache_.read(cache_key_of(task));
  if (!saved || saved->size() != sizeof(Repertoire)) return;
  Repertoire repertoire;
  saved->copy(reinterpret_cast<char*>(&repertoire), sizeof repertoire);
  choices_.by_problem[task.key] = repertoire.winner;
  choices_.by_layer[task.layer] = repertoire;
}

void Chooser::shortlist(Task& task, const hopper::Designs& all) const {
  using hopper::Design;
  const auto keep_likeliest = [](hopper::Designs designs, int processors, size_t count,
                                 std::optional<uint32_t> proven = std::nullopt) {
    constexpr double kDoubt = 1.2;
    std::ranges::stable_sort(designs, {}, [&](const Design& design) {
      return design.estimate(processors) * (design.id == proven ? 1 : kDoubt);
    });
    designs.resize(std::min(designs.size(), count));
    return designs;
  };
  hopper::Designs known = all;
  std::optional<Winner> winner;
  if (const auto exact = choices_.by_problem.find(task.key); exact != choices_.by_problem.end()) {
    winner = exact->second;
    std::erase_if(known, [&](const Design& design) { return design.id != winner->index; });
  } else if (const auto like = choices_.by_layer.find(task.layer);
             like != choices_.by_layer.end()) {
    winner = like->second.winner;
    std::erase_if(known, [&](const Design& design) {
      return design.id != winner->index && std::ranges::count(like->second.designs, design.id) == 0;
    });
  }
  if (winner && winner->family != Family::Own) {
    task.stand_ins = keep_likeliest(all, device_.processors, 1);
    return;
  }
  if (winner) {
    task.designs =
        keep_likeliest(known.empty() ? all : known, device_.processors, 1, winner->index);
    return;
  }
  // Each takes a core about a second to compile.
  size_t count = std::clamp(os::available_cores() / 3, 2, 5);
  task.designs = keep_likeliest(all, device_.processors, count);
  // Designs that take little more than a launch all take the same.
  constexpr double kFewClocks = 2500;
  if (!all.empty() && task.designs.front().estimate(device_.processors) < kFewClocks)
    task.designs.resize(1);
  if (task.request.is_fixed || all.empty()) return;
  constexpr int kEndlessProcessors = 1 << 20;
  for (const int processors : {kEndlessProcessors, 1})
    task.spares.push_back(keep_likeliest(all, processors, 1).front());
}

// What is likely to be bound for the launch.
std::set<std::string> Chooser::texts_for(const Launch& launch, const std::optional<Task>& task) {
  const Step& step = *launch.step;
  if (step.node->role() == Role::Opaque) return {OpaqueKernel::of(launch).text};
  if (!task) return {generator_.generate({&step.nest, &launch}).text};
  std::set<std::string> texts;
  for (const hopper::Design& design : task->designs) texts.insert(design.text());
  if (step.node->as<Conv>() && !task->request.has_rival && !choices_.by_layer.contains(task->layer))
    if (const std::optional<LoopNest> nest = finishing_nest(step, Finish::Nothing))
      texts.insert(generator_.generate({&*nest, &launch, true}).text);
  return texts;
}

std::function<Enqueue()> Chooser::binder_of(const std::string& text,
                                            std::function<Invocation()> call) {
  return [this, function = modules_.load(text), call = std::move(call)] {
    return modules_.bind(function, call());
  };
}

std::function<Enqueue()> Chooser::binder_of(const Job& job) {
  const auto [text, invocation] = generator_.generate(job);
  return binder_of(text, invocation);
}

Kernel Chooser::opaque(const Launch& launch) {
  const auto bind = [this, &launch, function = modules_.load(OpaqueKernel::of(launch).text)] {
    const OpaqueKernel kernel = OpaqueKernel::of(launch);
    std::vector<Enqueue> passes;
    passes.reserve(kernel.passes.size());
    for (const auto& [blocks, arguments] : kernel.passes)
      passes.push_back(
          modules_.bind(function, {at_most_a_grid(blocks), kernel.threads, arguments}));
    return [passes](CUstream stream) {
      for (const Enqueue& pass : passes) pass(stream);
    };
  };
  return {launch.step->node->op->name(), bind};
}

// Where Keel has a kernel of its own, skips library kernels that need a separate epilogue pass.
Routines Chooser::routines(Family family, Request request, size_t most) {
  request.most = most;
  if (request.has_rival && family == Family::PlainDnn) return {};
  Routines all;
  if (family == Family::Blas)
    with_library(Component::Cublas, [&] { all = blas_->routines(request); });
  else
    with_library(Component::Cudnn, [&] {
      all = dnn_->routines(request, family == Family::FusedDnn ? Finish::All : Finish::Nothing);
    });
  std::erase_if(all, [&](const Routine& routine) {
    return request.has_rival && routine.finish != Finish::All;
  });
  return all;
}

Kernel Chooser::bind(const hopper::Design& design) {
  return {design.name, binder_of(design.text(), design.invocation)};
}

Kernel Chooser::bind(const Routine& routine, const Task& task) {
  const Launch& launch = task.launch;
  const std::optional<LoopNest> rest = finishing_nest(*launch.step, routine.finish);
  const std::function<Enqueue()> bind_finish = rest ? binder_of({&*rest, &launch, true}) : nullptr;
  const auto bind = [&launch, problem = task.request.problem, start = routine.enqueue,
                     bind_finish] {
    const int64_t size = size_of(problem.dtype);
    Call call{{}, launch.output + problem.out.offset * size, launch.workspace};
    for (size_t i = 0; i < problem.in.size(); ++i)
      call.inputs.push_back(launch.inputs[i] + problem.in[i].offset * size);
    return [start, call, finish = bind_finish ? bind_finish() : nullptr](CUstream stream) {
      start(call, stream);
      if (finish) finish(stream);
    };
  };
  return {routine.name + (rest ? " + epilogue" : ""), bind};
}

// Only a layer's first size is timed.
std::optional<Kernel> Chooser::matrix_kernel(const Task& task, const Queue& queue) {
  std::optional<Kernel> known = recall(task, queue);
  return known ? known : race(task, queue);
}

std::optional<Kernel> Chooser::recall(const Task& task, const Queue& queue) {
  if (routines_.contains(task.key)) return bind(routines_.at(task.key), task);
  if (!choices_.by_layer.contains(task.layer)) return std::nullopt;
  const auto exact = choices_.by_problem.find(task.key);
  const bool is_exact = exact != choices_.by_problem.end();
  const Winner winner = is_exact ? exact->second : choices_.by_layer.at(task.layer).winner;
  if (winner.family == Family::Own) {
    if (task.designs.empty()) return std::nullopt;
    const auto design = std::ranges::find(task.designs, winner.index, &hopper::Design::id);
    return bind(design != task.designs.end() ? *design : task.designs.front());
  }
  if (!suits_libraries(*task.launch.step)) return std::nullopt;
  // At another size, the library's first suggestion is the likeliest.
  const Routines all = routines(winner.family, task.request, is_exact ? kCandidates : 1);
  const size_t index = is_exact ? winner.index : 0;
  if (index >= all.size()) return std::nullopt;
  Kernel kernel = bind(all[index], task);
  if (!succeeds(queue, [&] { kernel.enqueue(queue.stream()); })) return std::nullopt;
  choices_.by_problem[task.key] = {winner.family, static_cast<uint32_t>(index)};
  routines_[task.key] = all[index];
  return kernel;
}

std::optional<Kernel> Chooser::race(const Task& task, const Queue& queue) {
  // Timed alone, a library is not charged for loading, nor for keeping the next kernel waiting.
  constexpr double kLibraryHandicap = 1.04;
  std::optional<Kernel> best;
  Repertoire repertoire;
  std::optional<Routine> best_routine;
  double best_time = std::numeric_limits<double>::infinity();
  const auto wins = [&](Winner entrant, const std::function<Kernel()>& make) {
    check_cancelled();
    Kernel kernel;
    double time = 0;
    const auto measure = [&] {
      kernel = make();
      kernel.enqueue(queue.stream());
      time = queue.measure(kernel.enqueue) * (entrant.family == Family::Own ? 1 : kLibraryHandicap);
    };
    if (!succeeds(queue, measure) || time >= best_time) return false;
    best = std::move(kernel);
    best_time = time;
    repertoire.winner = entrant;
    return true;
  };
  for (const hopper::Design& design : task.designs.empty() ? task.stand_ins : task.designs)
    wins({Family::Own, design.id}, [&] { return bind(design); });
  for (const Family family : {Family::Blas, Family::FusedDnn, Family::PlainDnn}) {
    if (!suits_libraries(*task.launch.step)) break;
    const Routines all = routines(family, task.request, kCandidates);
    for (uint32_t index = 0; index < all.size(); ++index)
      if (wins({family, index}, [&] { return bind(all[index], task); })) best_routine = all[index];
  }
  if (!best) return std::nullopt;
  for (size_t i = 0; i < repertoire.designs.size(); ++i)
    repertoire.designs[i] = i < task.spares.size() ? task.spares[i].id : repertoire.winner.index;
  choices_.by_problem[task.key] = repertoire.winner;
  choices_.by_layer[task.layer] = repertoire;
  cache_.write(cache_key_of(task), {reinterpret_cast<const char*>(&repertoire), sizeof repertoire});
  if (best_routine) routines_[task.key] = *best_routine;
  return best;
}

}  // namespace keel::core::cuda
