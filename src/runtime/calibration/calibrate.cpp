#include "runtime/calibration/calibrate.h"

#include <algorithm>

#include "base/byte_size.h"
#include "passes/survey.h"
#include "runtime/calibration/deviation.h"
#include "runtime/calibration/record.h"
#include "runtime/calibration/samples.h"
#include "runtime/session.h"

namespace keel::core {
namespace {

using Verdict = CalibratedLayer::Verdict;
// Which layers are quantised, as positions in the calibration.
using Choice = std::vector<size_t>;

constexpr double kMostInt8Error = 0.04;
constexpr double kMostFp8Error = 0.15;
// Each layer's trial is a run, so trials take only about this many of the samples' elements.
constexpr double kTrialElements = 1 << 21;

// A GPU with no 8-bit kernels would only be slower. The CPU rounds all the same, which shows what a
// model loses.
void fit_to(const Backend& backend, Calibration& calibration) {
  if (!backend.is_discrete() || backend.multiplies(weight_type(calibration.precision))) return;
  calibration.error = 0;
  for (CalibratedLayer& layer : calibration.layers) layer.verdict = Verdict::NoKernel;
}

class Calibrator {
 public:
  Calibrator(const Model& model, std::shared_ptr<Backend> backend, const Options& options)
      : model_(model),
        backend_(std::move(backend)),
        budget_(options.budget()),
        samples_(model, options.calibration, options.samples) {}

  Calibration run(Precision precision, double most_error) {
    Survey survey(graph_of_first_sample(), *backend_, precision);
    Calibration& calibration = survey.calibration();
    layer_count_ = std::ssize(calibration.layers);
    fit_to(*backend_, calibration);
    if (quantised_layers(calibration).empty()) return calibration;
    if (budget_->limit()) admit(survey);
    observe(survey);
    const Graph trial = survey.trial();
    if (!quantised_layers(calibration).empty()) {
      Session session = session_for(trial);
      choose(calibration, session, most_error);
      note_peak(session, calibration);
    }
    return calibration;
  }

 private:
  static Choice quantised_layers(const Calibration& calibration) {
    Choice found;
    for (size_t i = 0; i < calibration.layers.size(); ++i)
      if (calibration.layers[i].verdict == Verdict::Quantised) found.push_back(i);
    return found;
  }

  Graph graph_of_first_sample() {
    Graph graph;
    samples_.use(0, [&](const Feed& feed) {
      if (model_.graph && model_.satisfies({}, feed))
        graph = *model_.graph;
      else
        std::tie(graph, assumptions_) = model_.specialise(feed);
    });
    return graph;
  }

  Session session_for(Graph graph) const {
    return Session(std::make_shared<Engine>(Model(std::move(graph)), backend_, budget_));
  }

  static Feed part_for(const Engine& engine, Feed feed) {
    std::erase_if(feed, [&](const auto& entry) {
      return std::ranges::count(engine.model().summary.inputs, entry.first, &Declaration::name) ==
             0;
    });
    return feed;
  }

  static std::vector<Tensor> run(Session& session, const Feed& feed) {
    return session.run(part_for(session.engine(), feed));
  }

  static void note_peak(Session& session, Calibration& calibration) {
    calibration.peak_bytes =
        std::max(calibration.peak_bytes, session.engine().allocator().usage().peak_bytes);
  }

  // Checks the budget before any run, so that the size in the error is enough for all of them.
  void admit(const Survey& survey) const {
    std::map<std::vector<Extents>, size_t> by_shapes;
    for (size_t i = 0; i < samples_.size(); ++i)
      samples_.use(i, [&](const Feed& feed) {
        std::vector<Extents> shapes;
        for (const auto& [name, fed] : feed) shapes.push_back(fed.shape);
        by_shapes.try_emplace(shapes, i);
      });
    int64_t needed = 0;
    for (const Graph& graph : {survey.observing(), survey.likeness_of_trial()}) {
      Engine engine(Model(graph), backend_, budget_);
      for (const auto& [shapes, sample] : by_shapes)
        samples_.use(sample, [&](Feed& feed) {
          // The trial graph's unnamed input has a flag for each layer: whether to quantise it.
          feed[""] = {DType::Bool, {layer_count_}};
          needed = std::max(needed, engine.bytes_within_budget(part_for(engine, feed)));
        });
    }
    if (needed > *budget_->limit())
      fail(Code::OutOfMemory, "calibrating needs {} bytes ({}) on {}, but the budget is {} bytes",
           needed, describe_bytes(needed), backend_->name(), *budget_->limit());
  }

  void observe(Survey& survey) {
    Session session = session_for(survey.observing());
    for (size_t i = 0; i < samples_.size(); ++i)
      samples_.use(i, [&](const Feed& feed) {
        if (!model_.satisfies(assumptions_, feed))
          fail(Code::InvalidInput, "it gives the model another form than the first sample does");
        survey.record(run(session, feed));
        for (const auto& [name, fed] : feed) elements_ += static_cast<double>(fed.tensor->count());
      });
    note_peak(session, survey.calibration());
  }

  // The error of the model's results with each choice.
  std::vector<float> errors(Session& trial, const std::vector<Choice>& choices) const {
    std::vector<Deviation> deviations(choices.size());
    const auto stride = static_cast<size_t>(1 + elements_ / kTrialElements);
    for (size_t i = 0; i < samples_.size(); i += stride)
      samples_.use(i, [&](Feed& feed) {
        const auto results = [&](const Choice& choice) {
          const Tensor switches(DType::Bool, {layer_count_});
          for (const size_t layer : choice)
            switches.set(static_cast<int64_t>(layer), Scalar::of_integer(1));
          feed[""] = {switches.dtype(), switches.shape(), &switches};
          return run(trial, feed);
        };
        const std::vector<Tensor> expected = results({});
        for (size_t j = 0; j < choices.size(); ++j)
          deviations[j].add(expected, results(choices[j]));
      });
    std::vector<float> found(choices.size());
    std::ranges::transform(deviations, found.begin(), &Deviation::relative);
    return found;
  }

  // Gives up the layers that lose most, and as few as will do.
  void choose(Calibration& calibration, Session& trial, double most_error) const {
    Choice layers = quantised_layers(calibration);
    calibration.error = errors(trial, {layers}).front();
    if (calibration.error <= most_error) return;

    std::vector<Choice> alone;
    for (const size_t layer : layers) alone.push_back({layer});
    const std::vector<float> own = errors(trial, alone);
    for (size_t i = 0; i < own.size(); ++i) calibration.layers[layers[i]].error = own[i];
    std::ranges::stable_sort(layers, {}, [&](size_t i) { return calibration.layers[i].error; });

    calibration.error = 0;
    ptrdiff_t kept = 0;
    for (ptrdiff_t too_many = std::ssize(layers); too_many - kept > 1;) {
      const ptrdiff_t count = (kept + too_many) / 2;
      const float error = errors(trial, {{layers.begin(), layers.begin() + count}}).front();
      (error <= most_error ? kept : too_many) = count;
      if (kept == count) calibration.error = error;
    }
    for (const size_t layer : std::span(layers).subspan(kept))
      calibration.layers[layer].verdict = Verdict::LosesTooMuch;
  }

  const Model& model_;
  std::shared_ptr<Backend> backend_;
  std::shared_ptr<Budget> budget_;
  Samples samples_;
  Assumptions assumptions_;
  int64_t layer_count_ = 0;
  double elements_ = 0;
};

bool is_quantised_already(const ModelSummary& model) {
  return std::ranges::any_of(
      model.operators, [](const auto& entry) { return entry.first.ends_with("DequantizeLinear"); });
}

}  // namespace

std::shared_ptr<const Calibration> calibrate(const Model& model,
                                             const std::shared_ptr<Backend>& backend,
                                             const Options& options) {
  const Precision precision = options.precision;
  if (!quantises(precision) || !backend->optimises() || is_quantised_already(model.summary))
    return nullptr;
  if (options.has_samples()) {
    const double usual = precision == Precision::Int8 ? kMostInt8Error : kMostFp8Error;
    return std::make_shared<Calibration>(
        Calibrator(model, backend, options).run(precision, options.max_error.value_or(usual)));
  }
  const auto saved = options.saved.find(kCalibrationSection);
  if (saved != options.saved.end() && !options.max_error) {
    auto calibration = std::make_shared<Calibration>(read_calibration(saved->second));
    fit_to(*backend, *calibration);
    if (calibration->precision == precision) return calibration;
  }
  fail(Code::InvalidInput, "precision {} needs samples: give a folder of them as \"calibration\"",
       name_of(precision));
}

}  // namespace keel::core
