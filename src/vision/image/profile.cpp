// Writes matrix profiles as ICC.1:2022 defines them.
#include "vision/image/profile.h"

#include <array>
#include <cmath>
#include <vector>

#include "vision/bytes.h"

namespace keel::vision {
namespace {

constexpr size_t kHeaderBytes = 128;
constexpr size_t kEntryBytes = 12;
constexpr double kPngUnit = 1e5;

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;  // By columns.
// x and y of white, red, green and blue, as cHRM orders them.
using Chromaticities = std::array<double, 8>;

constexpr Chromaticities kBt709{0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06};
constexpr Vector kD50{0.9642, 1, 0.8249};

Vector times(const Matrix& matrix, const Vector& vector) {
  Vector result{};
  for (int column = 0; column < 3; ++column)
    for (int row = 0; row < 3; ++row) result[row] += matrix[column][row] * vector[column];
  return result;
}

double determinant(const Matrix& m) {
  double sum = 0;
  for (int i = 0; i < 3; ++i)
    sum +=
        m[0][i] * (m[1][(i + 1) % 3] * m[2][(i + 2) % 3] - m[1][(i + 2) % 3] * m[2][(i + 1) % 3]);
  return sum;
}

// The vector that `matrix` takes to `result`.
Vector solve(const Matrix& matrix, const Vector& result) {
  Vector vector{};
  for (int column = 0; column < 3; ++column) {
    Matrix replaced = matrix;
    replaced[column] = result;
    vector[column] = determinant(replaced) / determinant(matrix);
  }
  return vector;
}

// By Bradford's method.
Vector adapted_to_d50(const Vector& colour, const Vector& white) {
  constexpr Matrix kCones{
      {{0.8951, -0.7502, 0.0389}, {0.2664, 1.7135, -0.0685}, {-0.1614, 0.0367, 1.0296}}};
  Vector response = times(kCones, colour);
  for (int i = 0; i < 3; ++i) response[i] *= times(kCones, kD50)[i] / times(kCones, white)[i];
  return solve(kCones, response);
}

std::string fixed_point(std::initializer_list<double> numbers) {
  std::string bytes;
  for (const double number : numbers) bytes += big_endian(std::llround(number * 65536), 4);
  return bytes;
}

std::string typed(const char* type, const std::string& content) {
  return type + big_endian(0, 4) + content;
}

std::string xyz_tag(const Vector& xyz) {
  return typed("XYZ ", fixed_point({xyz[0], xyz[1], xyz[2]}));
}

std::string text_tag(std::string_view text) {
  constexpr size_t kTextOffset = 28;
  std::string content = big_endian(1, 4) + big_endian(kEntryBytes, 4) + "enUS" +
                        big_endian(2 * text.size(), 4) + big_endian(kTextOffset, 4);
  for (const char letter : text) content += big_endian(letter, 2);
  return typed("mluc", content);
}

std::string power_curve(double gamma) {
  return typed("para", big_endian(0, 4) + fixed_point({gamma}));
}

// A power curve that is a line below `knee`.
std::string two_part_curve(double gamma, double offset, double slope, double knee) {
  return typed("para",
               big_endian(3, 2) + big_endian(0, 2) +
                   fixed_point({gamma, 1 / (1 + offset), offset / (1 + offset), 1 / slope, knee}));
}

// What is brighter than diffuse white is clipped, for readers that do not know the `cicp` tag.
std::string hdr_curve(double (*light)(double), double diffuse_white) {
  constexpr int kPoints = 256;
  std::string table = big_endian(kPoints, 4);
  for (int i = 0; i < kPoints; ++i)
    table += big_endian(
        std::llround(65535 * std::min(light(i / (kPoints - 1.0)) / light(diffuse_white), 1.0)), 2);
  return typed("curv", table);
}

// These two are from ITU-R BT.2100.
double pq_light(double signal) {
  const double power = std::pow(signal, 1 / 78.84375);
  return std::pow(std::max(power - 0.8359375, 0.0) / (18.8515625 - 18.6875 * power),
                  1 / 0.1593017578125);
}
double hlg_light(double signal) {
  return signal <= 0.5 ? signal * signal / 3
                       : (std::exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
}

// The numbers in these two are those of ITU-T H.273.
constexpr size_t kSrgbTransfer = 13;

std::optional<std::string> curve_numbered(size_t number) {
  switch (number) {
    case 1:
    case 6:
    case 14:
    case 15: return two_part_curve(1 / 0.45, 0.099, 4.5, 0.081);
    case 4: return power_curve(2.2);
    case 5: return power_curve(2.8);
    case 8: return power_curve(1);
    case kSrgbTransfer: return two_part_curve(2.4, 0.055, 12.92, 0.04045);
    case 16: return hdr_curve(pq_light, 0.58);
    case 18: return hdr_curve(hlg_light, 0.75);
    default: return std::nullopt;
  }
}

std::optional<Chromaticities> primaries_numbered(size_t number) {
  switch (number) {
    case 1: return kBt709;
    case 5: return {{0.3127, 0.329, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06}};
    case 6:
    case 7: return {{0.3127, 0.329, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07}};
    case 9: return {{0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046}};
    case 11: return {{0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06}};
    case 12: return {{0.3127, 0.329, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06}};
    default: return std::nullopt;
  }
}

using Tags = std::vector<std::pair<const char*, std::string>>;

std::string assembled(const Tags& tags) {
  const size_t start = kHeaderBytes + 4 + tags.size() * kEntryBytes;
  std::string table = big_endian(tags.size(), 4);
  std::string data;
  for (const auto& [name, content] : tags) {
    table += name + big_endian(start + data.size(), 4) + big_endian(content.size(), 4);
    data += content + std::string(-content.size() % 4, '\0');
  }
  const std::string version = big_endian(0x04400000, 4);
  const std::string date = big_endian(2022, 2) + big_endian(1, 2) + big_endian(1, 2);
  std::string header = big_endian(start + data.size(), 4) + big_endian(0, 4) + version +
                       "mntrRGB XYZ " + date + big_endian(0, 6) + "acsp" + std::string(28, '\0') +
                       fixed_point({kD50[0], kD50[1], kD50[2]});
  header.resize(kHeaderBytes);
  return header + table + data;
}

std::optional<std::string> matrix_profile(const std::optional<Chromaticities>& points,
                                          const std::optional<std::string>& curve, Tags tags = {}) {
  if (!points || !curve || (*points)[1] == 0) return std::nullopt;
  const auto xyz = [&](size_t point, double scale) {
    const auto [x, y] = std::pair((*points)[2 * point], (*points)[2 * point + 1]);
    return Vector{x * scale, y * scale, (1 - x - y) * scale};
  };
  const Vector white = xyz(0, 1 / (*points)[1]);
  const Vector shares = solve({xyz(1, 1), xyz(2, 1), xyz(3, 1)}, white);
  if (!std::ranges::all_of(shares, [](double share) { return share > 0 && std::isfinite(share); }))
    return std::nullopt;
  std::string adaptation;
  for (int row = 0; row < 3; ++row)
    for (const Vector& axis : Matrix{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}})
      adaptation += fixed_point({adapted_to_d50(axis, white)[row]});
  const auto primary = [&](size_t i) {
    return xyz_tag(adapted_to_d50(xyz(i + 1, shares[i]), white));
  };
  tags.insert(tags.end(), {{"desc", text_tag("RGB, as in the original picture")},
                           {"cprt", text_tag("No copyright")},
                           {"wtpt", xyz_tag(kD50)},
                           {"chad", typed("sf32", adaptation)},
                           {"rXYZ", primary(0)},
                           {"gXYZ", primary(1)},
                           {"bXYZ", primary(2)},
                           {"rTRC", *curve},
                           {"gTRC", *curve},
                           {"bTRC", *curve}});
  return assembled(tags);
}

bool says(const std::string& icc, size_t at, std::string_view signature) {
  return icc.size() > kHeaderBytes && icc.compare(at, signature.size(), signature) == 0;
}

// Null also if the curve gives lightness, and not luminance.
std::optional<std::string> grey_curve_in(const std::string& icc) {
  const std::string curve = icc_tag(icc, "kTRC");
  return says(icc, 20, "XYZ ") && !curve.empty() ? std::optional(curve) : std::nullopt;
}

}  // namespace

std::string icc_tag(const std::string& icc, std::string_view name) {
  const size_t end = kHeaderBytes + 4 + number_at(icc, kHeaderBytes, 4) * kEntryBytes;
  for (size_t entry = kHeaderBytes + 4; entry < std::min(end, icc.size()); entry += kEntryBytes)
    if (const size_t at = number_at(icc, entry + 4, 4); says(icc, entry, name) && at < icc.size())
      return icc.substr(at, number_at(icc, entry + 8, 4));
  return "";
}

bool ColourProfile::is_for_grey() const { return is_plain_grey || says(icc, 16, "GRAY"); }

std::optional<std::string> ColourProfile::as_rgb_icc() const {
  if (is_for_grey()) return matrix_profile(kBt709, grey_curve_in(icc));
  if (says(icc, 16, "CMYK")) return std::nullopt;
  if (!icc.empty()) return icc;
  // In the order of precedence that PNG gives them.
  if (const auto codes = chunks.find("cICP"); codes != chunks.end())
    return matrix_profile(primaries_numbered(number_at(codes->second, 0, 1)),
                          curve_numbered(number_at(codes->second, 1, 1)),
                          {{"cicp", typed("cicp", codes->second)}});
  if (chunks.contains("sRGB")) return srgb().icc;
  if (chunks.empty()) return "";
  Chromaticities points = kBt709;
  for (size_t i = 0; chunks.contains("cHRM") && i < points.size(); ++i)
    points[i] = static_cast<double>(number_at(chunks.at("cHRM"), 4 * i, 4)) / kPngUnit;
  const size_t gamma = chunks.contains("gAMA") ? number_at(chunks.at("gAMA"), 0, 4) : 0;
  return matrix_profile(points, gamma == 0 ? curve_numbered(kSrgbTransfer)
                                           : power_curve(kPngUnit / static_cast<double>(gamma)));
}

ColourProfile srgb() {
  return {matrix_profile(kBt709, curve_numbered(kSrgbTransfer)).value_or(""), {}};
}

ColourProfile adobe_rgb() {
  constexpr Chromaticities kPoints{0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06};
  return {matrix_profile(kPoints, power_curve(563.0 / 256)).value_or(""), {}};
}

}  // namespace keel::vision
