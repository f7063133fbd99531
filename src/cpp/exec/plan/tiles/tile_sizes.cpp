// How a group is cut into tiles, and what that gains. All of it follows from shapes and cache sizes.
#include <cmath>
#include <numeric>

#include "core/platform.hpp"
#include "exec/plan/tiles/tile_group.hpp"

namespace nbla::exec::plan {
namespace {

using Kind = RowOperand::Kind;

// Measured on Ice Lake: setting up one member for one tile, and moving a byte between a core's own cache and
// the shared one, or memory.
constexpr double cycles_per_visit = 3000, cycles_per_shared_byte = 0.1, cycles_per_far_byte = 0.2;

// Where the cut decides bits, it must leave this many tasks, and leaves more if that costs little.
constexpr int64_t least_tasks = 32, most_tasks = 128;
constexpr double share_of_best_gain = 0.9;
// Where it follows the threads, it must be able to serve so many.
constexpr int64_t least_units = 12;
// A task then makes its first halo itself, which is assumed to happen once in so many units.
constexpr int64_t units_per_seam = 16;

// The rest is left to the next tile as it is prefetched, and to the cache's imperfect replacement.
int64_t cache_room() { return cache_sizes().l2 * 5 / 8; }
int64_t ample_tile_bytes() { return cache_sizes().l2 * 2 / 5; }

double cycles_per_byte(int64_t array_bytes) {
  if (array_bytes >= 2 * cache_sizes().l2) return cycles_per_far_byte;
  return array_bytes >= cache_sizes().l2 / 4 ? cycles_per_shared_byte : 0;
}

// An array is fetched once rather than for each member, and an internal one never leaves the cache.
double saved_cycles(const TileGroup& group) {
  double cycles = 0;
  for (const TileArray& array : group.arrays) {
    const int saved_passes = array.reads + (array.is_internal ? 1 : array.writer == none ? -1 : 0);
    if (array.has_rows) cycles += saved_passes * array.bytes * cycles_per_byte(array.bytes);
  }
  return cycles;
}

// False if a member cannot run on demand: two tasks would write the same rows, or halos would pile up.
bool mark_on_demand(TileGroup& group, bool within_samples) {
  for (TileMember& member : group.members) member.on_demand = false;
  group.has_halos = false;
  for (auto member = group.members.rbegin(); within_samples && member != group.members.rend(); ++member) {
    const RowKernel& kernel = *member->kernel;
    if (member->on_demand && (!kernel.ignores_cuts || kernel.granule > 1)) return false;
    for (int i = 0; i < member->arrays.size(); ++i) {
      if (member->arrays[i] == none) continue;
      const TileArray& array = group.arrays[member->arrays[i]];
      const bool has_halo = kernel.operands[i].has_halo;
      if (i >= member->inputs) {
        if (member->on_demand && !array.is_internal) return false;
      } else if (array.writer != none && (has_halo || member->on_demand)) {
        if (has_halo && member->on_demand) return false;
        group.members[array.writer].on_demand = group.has_halos = true;
      }
    }
  }
  return true;
}

// The finest cut that all members allow. It has no units if there is none.
TileGrid finest_grid(const TileGroup& group, bool within_samples) {
  TileGrid grid{.segments = within_samples ? 0 : 1, .units = 0};
  for (const TileMember& member : group.members) {
    if (within_samples && member.kernel->samples) grid.segments = member.kernel->samples;
  }
  for (const TileMember& member : group.members) {
    const RowKernel& kernel = *member.kernel;
    if (!within_samples) {
      grid.units = std::gcd(grid.units, kernel.samples ? kernel.samples : kernel.rows);
    } else if (!grid.segments || kernel.rows % grid.segments ||
               (kernel.samples && kernel.samples != grid.segments)) {
      return {.units = 0};
    } else if (!member.on_demand) {
      grid.units = std::gcd(grid.units, kernel.rows / grid.segments / kernel.granule);
    }
  }
  return grid;
}

// Some rows of a member, for estimates.
Range sample_rows(const TileGrid& grid, const RowKernel& kernel, int64_t tile) {
  const Range rows = grid.share(kernel.rows, tile);
  return {rows.begin, std::max(rows.end, rows.begin + 1)};
}

// The bytes that the halo of an operand adds to a tile.
int64_t halo_bytes(const RowKernel& kernel, int operand) {
  const RowOperand& rows = kernel.operands[operand];
  if (!rows.has_halo) return 0;
  const int64_t middle = kernel.rows / kernel.samples / 2;
  return std::max<int64_t>(kernel.rows_of(operand, {middle, middle + 1}).size() - rows.rows / kernel.rows,
                           0) *
         rows.row_bytes;
}

// How many units a tile may have.
int64_t units_that_fit(const TileGroup& group, TileGrid grid, bool within_samples) {
  grid.tiles_per_segment = grid.units;
  int64_t resident = 0, bytes = 0;
  for (const TileMember& member : group.members) {
    resident += member.kernel->resident_bytes(sample_rows(grid, *member.kernel, 0));
    for (int i = 0; within_samples && i < member.inputs; ++i) resident += halo_bytes(*member.kernel, i);
  }
  for (const TileArray& array : group.arrays) {
    if (array.has_rows) bytes += array.bytes;
  }
  const int64_t unit_bytes = ceil_div(bytes, grid.segments * grid.units);
  const int64_t most = (cache_room() - resident) / unit_bytes;
  const bool has_windows =
      std::ranges::any_of(group.members, [](const TileMember& member) { return member.kernel->samples; });
  return has_windows ? most : std::min(most, std::max<int64_t>(ample_tile_bytes() / unit_bytes, 1));
}

double added_cycles(const TileGroup& group, const TileGrid& grid) {
  const int64_t seams = grid.tasks ? grid.tasks : ceil_div(grid.units * grid.segments, units_per_seam);
  double cycles = 0;
  for (const TileMember& member : group.members) {
    const RowKernel& kernel = *member.kernel;
    const double per_row = kernel.cycles({0, kernel.rows}) / kernel.rows;
    double waste = 0;
    for (const int64_t tile : {int64_t{0}, grid.tiles_per_segment / 2, grid.tiles_per_segment - 1}) {
      const Range rows = sample_rows(grid, kernel, tile);
      waste += std::max(kernel.cycles(rows) - per_row * rows.size(), 0.0) / 3;
    }
    cycles += grid.tiles() * (waste + cycles_per_visit);
    cycles += 2 * grid.tasks * kernel.sum_bytes * cycles_per_byte(grid.tasks * kernel.sum_bytes);
    for (int i = 0; group.has_halos && i < member.inputs; ++i) {
      if (!kernel.operands[i].has_halo || group.arrays[member.arrays[i]].writer == none) continue;
      const TileArray& array = group.arrays[member.arrays[i]];
      const RowKernel& writer = *group.members[array.writer].kernel;
      cycles += seams * writer.cycles({0, writer.rows}) * halo_bytes(kernel, i) / array.bytes;
    }
  }
  return cycles;
}

// Sets the grid, and gives the gain.
double choose_grid(TileGroup& group, bool within_samples, double saved) {
  if (!mark_on_demand(group, within_samples)) return 0;
  const TileGrid finest = finest_grid(group, within_samples);
  const bool follows_threads = std::ranges::all_of(
      group.members, [](const TileMember& member) { return member.kernel->ignores_cuts; });
  const int64_t all_units = finest.segments * finest.units;
  if (finest.units < 2 || all_units < (follows_threads && within_samples ? least_units : least_tasks))
    return 0;
  if (finest.units > INT32_MAX) return 0;  // `share` multiplies two numbers of that size.
  const int64_t tile_units = units_that_fit(group, finest, within_samples);
  if (tile_units < 1) return 0;
  group.grid = finest;
  group.grid.tiles_per_segment = ceil_div(finest.units, tile_units);
  if (follows_threads) return saved - added_cycles(group, group.grid);

  const int64_t fewest = group.grid.tiles_per_segment;
  double best = 0, chosen = 0;
  for (int64_t tasks = least_tasks; tasks <= std::min(most_tasks, all_units); tasks *= 2) {
    TileGrid grid = finest;
    grid.tasks = tasks;
    grid.tiles_per_segment = std::min(round_up(fewest, ceil_div(tasks, grid.segments)), grid.units);
    const double gain = saved - added_cycles(group, grid);
    if (!(gain > share_of_best_gain * best)) continue;
    best = std::max(best, chosen = gain);
    group.grid = grid;
  }
  return chosen;
}

}  // namespace

Range TileGrid::share(int64_t count, int64_t tile) const {
  const Range own = kernels::piece(units, tiles_per_segment, tile % tiles_per_segment);
  const int64_t per_segment = count / segments, first = tile / tiles_per_segment * per_segment;
  const auto scaled = [&](int64_t unit) {
    return per_segment / units * unit + per_segment % units * unit / units;
  };
  return {first + scaled(own.begin), first + scaled(own.end)};
}

// Whole samples need no halos, so they are tried first.
double choose_tiles(TileGroup& group) {
  const double saved = saved_cycles(group);
  if (saved <= 0) return 0;
  const double gain = choose_grid(group, false, saved);
  return gain > 0 ? gain : choose_grid(group, true, saved);
}

}  // namespace nbla::exec::plan
