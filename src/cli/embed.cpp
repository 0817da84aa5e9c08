#include <algorithm>

#include "cli/answers.h"
#include "cli/outputs.h"
#include "cli/progress.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

std::string summary_of(std::span<const float> embedding) {
  constexpr size_t kMostShown = 6;
  std::string text = vision::format("  {} numbers:", embedding.size());
  for (const float value : embedding.first(std::min(embedding.size(), kMostShown)))
    text += vision::format(" {:.4g}", value);
  return text + (embedding.size() > kMostShown ? " ..." : "");
}

}  // namespace

bool embed_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const bool has_matrix = !arguments.output.empty();
  Arguments reading = arguments;
  reading.output.clear();
  const std::vector<Job> jobs = jobs_of(reading);
  if (has_matrix) prepare_results(arguments, ".npy");
  vision::Embedder embed(arguments.model, arguments.options);
  Answers answers(embed, arguments);

  std::vector<float> matrix;
  int64_t rows = 0;
  const bool all_done = run_work(jobs, reading, embed, [&](const Item& item) -> Answer {
    const Tensor found = embed(item.image);
    std::string numbers = R"("embedding":)" + json_list(found.data<float>(), std::nullopt);
    return [&, found, fields = std::move(numbers)]() mutable {
      const std::span<const float> embedding = found.data<float>();
      std::string summary = summary_of(embedding);
      if (has_matrix) {
        if (matrix.size() != rows * embedding.size())
          vision::fail(KEEL_INVALID_INPUT, "its embedding is not as long as the earlier ones");
        matrix.insert(matrix.end(), embedding.begin(), embedding.end());
        fields += vision::format(R"(,"row":{})", rows);
        summary = vision::format("  row {},{}", rows++, summary.substr(1));
      }
      answers.print(item, fields, [&] { return Table{{summary}}; });
      return nullptr;
    };
  });
  if (rows > 0)
    write_tensor(arguments.output, Tensor::borrow(KEEL_FLOAT32, {rows, std::ssize(matrix) / rows},
                                                  std::as_writable_bytes(std::span(matrix))));
  return all_done;
}

}  // namespace keel::cli
