#include "vision/model/configuration.h"

#include "vision/model/processors.h"
#include "vision/model/ultralytics.h"
#include "vision/text.h"

namespace keel::vision {

Field attached_json(const Network& network, const std::string& name) {
  std::optional<std::string> text = network.model.attachment(name);
  return text ? Field::parse(*std::move(text), name) : Field();
}

std::optional<Geometry> read_configuration(const Network& network, Choices& choices) {
  const Settings plain_colours{{"channels", "rgb"}, {"range", "1"}, {"mean", "0"}, {"std", "1"}};
  if (network.is_darknet) {
    const Shape usual = network.model.inputs().front().usual_shape;
    choices.know(plain_colours);
    choices.know({{"size", format("{}x{}", usual[3], usual[2])},
                  {"filter", "darknet"},
                  {"crop", "1"},
                  {"fill", "127.5"}});
    return std::nullopt;
  }
  // The model's own word counts for more than files that only lie beside it.
  if (const std::optional<Ultralytics> exported = Ultralytics::of(network)) {
    choices.know(plain_colours);
    return exported->read_geometry(choices);
  }
  const Field config = attached_json(network, "config.json");
  // In the order in which transformers looks.
  if (const Field nested = attached_json(network, "processor_config.json")["image_processor"])
    return read_processor(nested, config, choices);
  if (const Field own = attached_json(network, "preprocessor_config.json"); own.is_present())
    return read_processor(own, config, choices);
  const Field timm = timm_part_of(config);
  return timm ? read_timm(timm, choices) : std::nullopt;
}

}  // namespace keel::vision
