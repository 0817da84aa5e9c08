// What the commands print: a table for people, or one line of JSON. The strings that these
// functions take are the library's JSON reports.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "keel/keel.hpp"

namespace keel::cli {

struct Benchmark {
  bool transfers = false;
  int sessions = 1;
  std::vector<std::string> changing_inputs;
  double build_seconds = 0;
  std::vector<double> samples_ms;  // Of all the sessions. Never empty.
  double timed_seconds = 0;
  std::string statistics_before;
  std::string statistics_after;
  std::string profile;  // Empty unless it was asked for.
};

struct Build {
  std::string file;
  uintmax_t file_bytes = 0;
  double seconds = 0;
  std::string why_not_run;  // Empty if the engine was run before it was saved.
};

enum class Verdict : uint8_t { Passed, Failed, Unsupported };

struct CaseResult {
  std::string folder;
  Verdict verdict;
  std::string detail;
};

// How a run's pictures became its inputs.
struct RunOrigin {
  std::string image;  // If it is one of a folder's.
  std::map<std::string, std::string> assumed;
};

void report_run(const std::string& statistics, const std::vector<Tensor>& outputs,
                const std::vector<std::string>& files, const RunOrigin& origin, bool json);
void report_benchmark(Benchmark benchmark, bool json);
void report_build(const std::string& statistics, const Build& build, bool json);
void report_plan(const std::string& plan, bool json);
// A whole page.
std::string plan_html(const std::string& plan, const std::string& model);
void report_inspection(const std::string& inspection, bool json);
void report_case(const CaseResult& result);
// `device` is empty if no model got as far as an engine.
void report_check(const std::string& device, const std::vector<CaseResult>& results, bool json);

}  // namespace keel::cli
