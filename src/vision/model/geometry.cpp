#include "vision/model/geometry.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

using Fit = Geometry::Fit;
using Rounding = Geometry::Rounding;
using Anchor = Geometry::Anchor;

double real(int64_t number) { return static_cast<double>(number); }
double ratio(int64_t a, int64_t b) { return real(a) / real(b); }

int64_t whole(double side, Rounding rounding) {
  constexpr double kSlack = 1e-6;
  if (rounding == Rounding::Nearest) side = std::nearbyint(side);
  return std::max<int64_t>(static_cast<int64_t>(side + (rounding == Rounding::Down ? kSlack : 0)),
                           1);
}

Size scaled(Size size, double factor, Rounding rounding) {
  return {whole(real(size.width) * factor, rounding), whole(real(size.height) * factor, rounding)};
}

int64_t rounded_up(int64_t side, int64_t multiple) {
  return (side + multiple - 1) / multiple * multiple;
}

// With the roundings of DETR's resizing.
Size within_edges(Size image, Size bounds) {
  const auto [shorter, longer] = std::minmax(image.width, image.height);
  const auto [shortest, longest] = std::minmax(bounds.width, bounds.height);
  const bool is_too_long = ratio(longer, shorter) * real(shortest) > real(longest);
  const double exact = is_too_long ? ratio(longest * shorter, longer) : real(shortest);
  const int64_t first = whole(exact, Rounding::Nearest);
  if (first == shorter && (longer <= longest || exact > 1)) return image;
  const int64_t second = whole(exact * real(longer) / real(shorter), Rounding::Truncated);
  return image.width < image.height ? Size{first, second} : Size{second, first};
}

Size resized(const Geometry& geometry, Size image) {
  const double across = ratio(geometry.bounds.width, image.width);
  const double down = ratio(geometry.bounds.height, image.height);
  switch (geometry.fit) {
    case Fit::Stretch: return geometry.bounds;
    case Fit::Cover: return scaled(image, std::max(across, down), geometry.rounding);
    case Fit::Inside: return scaled(image, std::min(across, down), geometry.rounding);
    case Fit::None: return image;
    case Fit::Closest: {
      const double factor = std::abs(1 - across) < std::abs(1 - down) ? across : down;
      const auto side = [&](int64_t length) {
        return whole(real(length) * factor / real(geometry.step), Rounding::Nearest) *
               geometry.step;
      };
      return {side(image.width), side(image.height)};
    }
    default: break;
  }
  const Size size = within_edges(image, geometry.bounds);
  const bool is_enlarged = size.width > image.width || size.height > image.height;
  return geometry.fit == Fit::Shrink && is_enlarged ? image : size;
}

Placement placed(const Geometry& geometry, int64_t length, int64_t source, int64_t side,
                 std::optional<int64_t> window) {
  const int64_t step = std::abs(geometry.step);
  side = geometry.step > 0 ? rounded_up(side, step) : std::max(side / step * step, step);
  if (window && geometry.window_step > 0) window = side + (*window - side) % geometry.window_step;
  Placement axis{source,
                 side,
                 0,
                 window.value_or(rounded_up(side, geometry.multiple)),
                 std::max<int64_t>(length - source, 0) / 2,
                 std::max<int64_t>(source - length, 0)};
  const int64_t spare = axis.target - side;
  if (geometry.anchor == Anchor::Corner && spare < 0)
    fail(KEEL_INVALID_INPUT,
         "the resized image has a side of {}, which cannot be padded to {} as the model's files "
         "say; give --resize",
         side, axis.target);
  if (window && geometry.anchor != Anchor::Corner)
    axis.offset = geometry.anchor == Anchor::EvenCentre && spare < 0
                      ? static_cast<int64_t>(std::nearbyint(real(spare) / 2))
                      : spare / 2;
  return axis;
}

float in_image(float position, const Placement& axis, bool is_exactly_centred) {
  const double offset =
      is_exactly_centred ? real(axis.target - axis.resized) / 2 : real(axis.offset);
  return static_cast<float>((position - offset) * axis.scale() + real(axis.first));
}

Geometry of_settings(Choices& choices, std::optional<Size> fixed) {
  static const std::vector<std::string> kModes{"stretch", "cover",  "letterbox", "corner",
                                               "fit",     "shrink", "none"};
  constexpr Fit kFits[] = {Fit::Stretch, Fit::Cover,  Fit::Inside, Fit::Inside,
                           Fit::Edges,   Fit::Shrink, Fit::None};
  if (fixed) choices.doubt("resize", {"fit", "shrink", "none"});
  choices.guess({{"resize", "stretch"}});
  choices.default_to({{"crop", "1"}, {"multiple", "1"}});
  const std::string mode = choices.one_of("resize", kModes);
  Geometry geometry;
  geometry.fit = kFits[std::ranges::find(kModes, mode) - kModes.begin()];
  if (geometry.fit != Fit::None) geometry.bounds = fixed ? *fixed : choices.size("size");
  if (geometry.fit >= Fit::Edges) {
    if (fixed)
      fail(KEEL_INVALID_INPUT, "that --resize needs a model that takes any size, not only {}x{}",
           fixed->width, fixed->height);
    geometry.multiple = choices.whole_number("multiple", 1, 1024);
    return geometry;
  }
  geometry.window = geometry.bounds;
  if (geometry.fit == Fit::Inside)
    geometry.rounding = Rounding::Nearest;
  else
    geometry.bounds = scaled(geometry.bounds, 1 / choices.number("crop", 0.01, 1), Rounding::Down);
  if (mode == "corner") geometry.anchor = Anchor::Corner;
  return geometry;
}

// The user's settings, and the model's own size, change only what they must.
Geometry adapted(Geometry geometry, Choices& choices, std::optional<Size> fixed) {
  const std::optional<Size> size = choices.is_given("size") ? choices.size("size") : fixed;
  if (!geometry.window) {
    if (size) geometry.bounds = *size;
    if (size && geometry.fit == Fit::None) geometry.fit = Fit::Edges;
    if (choices.is_given("multiple")) geometry.multiple = choices.whole_number("multiple", 1, 1024);
    return geometry;
  }
  if (size) {
    const auto in_proportion = [&](int64_t Size::* side) {
      return whole(ratio(geometry.bounds.*side * (*size).*side, (*geometry.window).*side),
                   Rounding::Down);
    };
    geometry.bounds = {in_proportion(&Size::width), in_proportion(&Size::height)};
    geometry.window = size;
    // A size that the model cannot take is then refused at once, and not for each image.
    if (const int64_t step = geometry.window_step;
        fixed || (step > 0 && (size->width % step != 0 || size->height % step != 0)))
      geometry.window_step = 0;
  }
  if (choices.is_given("crop") && geometry.fit <= Fit::Cover) {
    geometry.bounds = scaled(*geometry.window, 1 / choices.number("crop", 0.01, 1), Rounding::Down);
    geometry.centre_shares.reset();
  }
  return geometry;
}

}  // namespace

float Framing::x_of(float x) const { return in_image(x, columns, is_exactly_centred); }
float Framing::y_of(float y) const { return in_image(y, rows, is_exactly_centred); }

Geometry Geometry::chosen(Choices& choices, const std::optional<Geometry>& stated,
                          std::optional<Size> fixed) {
  if (fixed && choices.is_given("size") && choices.size("size") != *fixed)
    fail(KEEL_INVALID_INPUT, "the model's input is fixed at {}x{}, so --size cannot change it",
         fixed->width, fixed->height);
  if (!stated) return of_settings(choices, fixed);
  if (!choices.is_given("resize") && (stated->window || !fixed))
    return adapted(*stated, choices, fixed);
  const Size size = stated->window.value_or(stated->bounds);
  if (size.width > 0) choices.know({{"size", format("{}x{}", size.width, size.height)}});
  const bool crops =
      stated->window && stated->fit <= Fit::Cover && size.width < stated->bounds.width;
  choices.know({{"crop", format("{}", crops ? ratio(size.width, stated->bounds.width) : 1)}});
  // A model of one size was exported for images that its files would have resized to just that.
  choices.doubt("resize", {"cover", "letterbox", "corner"});
  return of_settings(choices, fixed);
}

Framing Geometry::frame(Size image) const {
  const auto [shorter, longer] = std::minmax(image.width, image.height);
  Size source = is_made_square ? Size{longer, longer} : image;
  if (centre_shares)
    source = {whole(centre_shares->first * real(shorter), Rounding::Truncated),
              whole(centre_shares->second * real(shorter), Rounding::Truncated)};
  const Size size = resized(*this, source);
  const auto along = [&](int64_t Size::* side) {
    return placed(*this, image.*side, source.*side, size.*side,
                  window ? std::optional((*window).*side) : std::nullopt);
  };
  const Framing framing{along(&Size::height), along(&Size::width), anchor == Anchor::ExactCentre};
  require_pixels({framing.columns.target, framing.rows.target});
  return framing;
}

bool Geometry::pads() const {
  if (!window) return multiple > 1;
  return fit > Fit::Cover || bounds.width < window->width || bounds.height < window->height;
}

}  // namespace keel::vision
