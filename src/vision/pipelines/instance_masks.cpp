#include "vision/pipelines/instance_masks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "vision/image/mask.h"

namespace keel::vision {
namespace {

// How one axis of a grid lies over the image. Each cell is divided into `fineness` parts, and the
// parts from `first` to before `end` lie between the positions `span`.
struct Overlay {
  int64_t cells = 0;
  int64_t fineness = 1;
  int64_t first = 0;
  int64_t end = 0;
  std::array<float, 2> span{};
};

// Linear interpolation along one axis: from the cells to their parts, and from those to pixels.
struct Interpolation {
  // Only the pixels from `range[0]` to before `range[1]` are wanted, of `side` in all.
  Interpolation(const Overlay& grid, std::array<float, 2> range, int64_t side) {
    const auto real = [](int64_t number) { return static_cast<double>(number); };
    const auto pixel = [&](float position) {
      return static_cast<int64_t>(std::clamp<double>(std::ceil(position), 0, real(side)));
    };
    const auto cell_at = [&](double part) {
      return std::clamp((part + 0.5) / real(grid.fineness) - 0.5, 0.0, real(grid.cells - 1));
    };
    first_pixel = pixel(range[0]);
    const double scale = real(grid.end - grid.first) / std::max(grid.span[1] - grid.span[0], 1e-3F);
    for (int64_t i = first_pixel; i < pixel(range[1]); ++i) {
      const double centre = real(grid.first) + (real(i) + 0.5 - grid.span[0]) * scale - 0.5;
      const double part = std::clamp(centre, real(grid.first), real(grid.end - 1));
      const double before = std::floor(part);
      const auto cell = static_cast<int64_t>(cell_at(before));
      if (taps.empty()) first_cell = cell;
      Tap& tap = taps.emplace_back(Tap{cell - first_cell, {}});
      for (size_t k = 0; k < Tap::kCells; ++k) {
        const auto weight = [&](double neighbour) {
          return std::max(1 - std::abs(cell_at(neighbour) - real(cell) - static_cast<double>(k)),
                          0.0);
        };
        tap.weights[k] =
            static_cast<float>(std::lerp(weight(before), weight(before + 1), part - before));
      }
    }
    reach = taps.empty() ? 0 : taps.back().cell + int64_t{Tap::kCells};
    cells_read = std::min(reach, grid.cells - first_cell);
  }

  struct Tap {
    static constexpr size_t kCells = 3;

    // Of cells that are `step` apart.
    float of(const float* first, int64_t step) const {
      return first[0] * weights[0] + first[step] * weights[1] + first[2 * step] * weights[2];
    }

    int64_t cell;  // Counted from `first_cell`.
    std::array<float, kCells> weights;
  };

  int64_t first_pixel = 0;
  int64_t first_cell = 0;
  int64_t reach = 0;  // Of the taps. It may be past the grid's end, where their weights are 0.
  int64_t cells_read = 0;
  std::vector<Tap> taps;
};

// `values` are those of the cells within reach, row by row. Runs go down the columns, and so does
// the second pass, whose loop is then one of vectors.
Mask where_positive(const std::vector<float>& values, const Interpolation& rows,
                    const Interpolation& columns, Size image) {
  const int64_t height = std::ssize(rows.taps);
  Runs runs(image);
  if (height == 0) return runs.mask();
  std::vector<float> tall(columns.reach * height);  // Each column of cells, at each row of pixels.
  for (int64_t x = 0; x < columns.reach; ++x)
    for (int64_t y = 0; y < height; ++y)
      tall[x * height + y] =
          rows.taps[y].of(&values[rows.taps[y].cell * columns.reach + x], columns.reach);

  std::string is_inside(height, '\0');
  int64_t top = columns.first_pixel * image.height + rows.first_pixel;
  for (const Interpolation::Tap across : columns.taps) {
    const float* const from = &tall[across.cell * height];
    char* const to = is_inside.data();
    for (int64_t y = 0; y < height; ++y) to[y] = across.of(from + y, height) > 0 ? 1 : 0;
    for (size_t begin = 0, end = 0; (begin = is_inside.find('\1', end)) != is_inside.npos;) {
      end = std::min(is_inside.find('\0', begin), is_inside.size());
      runs.add(top + static_cast<int64_t>(begin), top + static_cast<int64_t>(end));
    }
    top += image.height;
  }
  return runs.mask();
}

// The rows and columns of a grid over the network's input, without the padding. As in Ultralytics'
// predictor, its cells are divided just finely enough to end where the image does.
std::pair<Overlay, Overlay> over_input(const Shape& shape, const Framing& framing) {
  const auto ends_of = [](const Placement& axis) {
    return std::array{std::max<int64_t>(axis.offset, 0),
                      std::min(axis.offset + axis.resized, axis.target)};
  };
  int64_t fineness = 1;
  for (const auto& [axis, cells] : {std::pair(framing.rows, shape[1]), {framing.columns, shape[2]}})
    for (const int64_t edge : ends_of(axis))
      fineness = std::lcm(fineness, axis.target / std::gcd(edge * cells, axis.target));
  const auto along = [&](const Placement& axis, int64_t cells,
                         float (Framing::*in_image)(float) const) {
    const auto [first, end] = ends_of(axis);
    return Overlay{cells,
                   fineness,
                   first * cells * fineness / axis.target,
                   end * cells * fineness / axis.target,
                   {(framing.*in_image)(static_cast<float>(first)),
                    (framing.*in_image)(static_cast<float>(end))}};
  };
  return {along(framing.rows, shape[1], &Framing::y_of),
          along(framing.columns, shape[2], &Framing::x_of)};
}

std::pair<Overlay, Overlay> over_box(const Shape& shape, const Corners& box) {
  return {{shape[1], 1, 0, shape[1], {box[1], box[3]}},
          {shape[2], 1, 0, shape[2], {box[0], box[2]}}};
}

// Adds each cell that is read, times the weight.
template <typename T>
void add_cells(const T* grid, int64_t width, float weight, const Interpolation& rows,
               const Interpolation& columns, std::vector<float>& sums) {
  const int64_t count = columns.cells_read;
  for (int64_t y = 0; y < rows.cells_read; ++y) {
    const T* from = grid + (rows.first_cell + y) * width + columns.first_cell;
    float* to = sums.data() + y * columns.reach;
    for (int64_t x = 0; x < count; ++x) to[x] += weight * static_cast<float>(from[x]);
  }
}

}  // namespace

Mask mask_of_prototypes(const Tensor& prototypes, std::span<const float> coefficients,
                        const MaskPlace& place) {
  const Shape shape = prototypes.shape();
  const auto [down, across] = over_input(shape, place.framing);
  const Interpolation rows(down, {place.box[1], place.box[3]}, place.image.height);
  const Interpolation columns(across, {place.box[0], place.box[2]}, place.image.width);
  std::vector<float> sums(rows.reach * columns.reach);
  for (size_t i = 0; i < coefficients.size(); ++i)
    add_cells(&prototypes.data<float>()[i * shape[1] * shape[2]], shape[2], coefficients[i], rows,
              columns, sums);
  return where_positive(sums, rows, columns, place.image);
}

Mask mask_of_bitmap(const Tensor& bitmaps, size_t object, const MaskPlace& place) {
  const Shape shape = bitmaps.shape();
  const bool spans_input =
      shape[1] == place.framing.rows.target && shape[2] == place.framing.columns.target;
  const auto [down, across] =
      spans_input ? over_input(shape, place.framing) : over_box(shape, place.box);
  const Interpolation rows(down, {down.span[0] - 0.5F, down.span[1] - 0.5F}, place.image.height);
  const Interpolation columns(across, {across.span[0] - 0.5F, across.span[1] - 0.5F},
                              place.image.width);
  std::vector<float> excess(rows.reach * columns.reach, -255.0F / 2);
  add_cells(&bitmaps.data<uint8_t>()[object * shape[1] * shape[2]], shape[2], 1, rows, columns,
            excess);
  return where_positive(excess, rows, columns, place.image);
}

}  // namespace keel::vision
