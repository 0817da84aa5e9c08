// Eight threads share three engines, and run them on mixed sizes with bad inputs among them. Every
// answer must be the reference device's, and memory is printed after each tenth of the runs.
//
// Usage: keel_soak RUNS [OPTION=VALUE ...]
#include <malloc.h>

#include <atomic>
#include <cstdio>
#include <optional>
#include <random>
#include <thread>

#include "api/helpers.h"
#include "support/children.h"

namespace keel::support {
namespace {

constexpr int kThreads = 8;
constexpr int kRounds = 10;

struct Trial {
  size_t engine;
  std::vector<Tensor> inputs;
  std::string code = "ok";
  Floats expected;
};

// There are more sizes of each than a session or an engine keeps ready.
std::vector<Trial> make_trials() {
  std::vector<Trial> trials;
  for (int64_t n = 1; n <= 12; ++n) {
    trials.push_back({0, {pattern({1, 3, 5 * n, 70 - 5 * n}), integers({n % 4, 0, -1})}});
    trials.push_back({1, {pattern({100 * n}), integer(n)}});
    trials.push_back({2, {pattern({6 * n}), integers({n, -1})}});
  }
  // Large enough to be shared among an engine's threads.
  trials.push_back({0, {pattern({1, 3, 128, 128}), integers({1})}});
  trials.push_back({0, {pattern({1, 3, 9, 9}), integers({0, 4})}, "invalid_input"});
  trials.push_back({0, {pattern({1, 2, 9, 9}), integers({0})}, "invalid_input"});
  trials.push_back({1, {integers({1}), integer(1)}, "invalid_input"});
  trials.push_back({1, {pattern({7}), integer(kEndless)}, "cancelled"});
  trials.push_back({2, {pattern({7}), integers({2, -1})}, "invalid_input"});
  return trials;
}

bool goes_right(const Trial& trial, Session& session) {
  std::optional<Cancellation::Scope> limit;
  if (trial.code == "cancelled") limit.emplace(Cancellation(0.001));
  Floats got;
  const std::string outcome = outcome_of([&] { got = answer(session, trial.inputs); });
  if (outcome.starts_with(trial.code) && got == trial.expected) return true;
  std::printf("engine %zu: expected %s, got %s\n", trial.engine, trial.code.c_str(),
              outcome == "ok" ? "a wrong answer" : outcome.c_str());
  return false;
}

// With that of the workers.
double resident_mebibytes() {
  std::vector<int> processes = children();
  processes.push_back(getpid());
  double total = 0;
  for (const int id : processes) {
    double pages = 0;
    std::ifstream("/proc/" + std::to_string(id) + "/statm") >> pages >> pages;
    total += pages * getpagesize() / (1 << 20);
  }
  return total;
}

bool soak(int64_t runs, const Options& options) {
  std::vector<Trial> trials = make_trials();
  std::vector<Engine> engines;
  for (const std::string& bytes : {picked_features(), negating_loop(), reshaped_negation()}) {
    const Model model = model_of(bytes);
    Session reference(Engine(model, on("reference")));
    for (Trial& trial : trials)
      if (trial.engine == engines.size() && trial.code == "ok")
        trial.expected = answer(reference, trial.inputs);
    engines.emplace_back(model, options);
  }
  std::vector<std::vector<Session>> sessions(kThreads);
  for (std::vector<Session>& own : sessions)
    for (const Engine& engine : engines) own.emplace_back(engine);

  std::atomic<int64_t> done = 0;
  std::atomic<int64_t> wrong = 0;
  for (int round = 0; round < kRounds; ++round) {
    const auto work = [&](int thread) {
      std::mt19937 random(round * kThreads + thread);
      for (int64_t i = 0; i < runs / kRounds / kThreads; ++i, ++done) {
        const Trial& trial = trials[random() % trials.size()];
        Session& session = sessions[thread][trial.engine];
        if (random() % 500 == 0) session = Session(engines[trial.engine]);
        wrong += !goes_right(trial, session);
      }
    };
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
    threads.clear();
    std::printf("%8ld runs, %ld wrong, %.1f MiB resident, %.2f MiB of heap in use\n", done.load(),
                wrong.load(), resident_mebibytes(), mallinfo2().uordblks / double{1 << 20});
  }
  return wrong == 0;
}

}  // namespace
}  // namespace keel::support

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: keel_soak RUNS [OPTION=VALUE ...]");
  keel::Options options;
  for (const std::string setting : std::span(argv + 2, argv + argc))
    options.set(setting.substr(0, setting.find('=')), setting.substr(setting.find('=') + 1));
  return keel::support::soak(std::stoll(argv[1]), options) ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
