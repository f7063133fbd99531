// Runs a group tile by tile, each thread on tiles of its own.
#include <cstring>

#include "core/algorithm_note.hpp"
#include "core/platform.hpp"
#include "core/thread_pool.hpp"
#include "exec/plan/passes/tiles.hpp"
#include "exec/plan/tiles/tile_group.hpp"

namespace nbla::exec::plan {
namespace {

using Kind = RowOperand::Kind;
using Addresses = SmallVector<char*, 64>;

constexpr int64_t tile_alignment = 64;
constexpr int inline_members = 16;  // that need no allocation

// The memory of one run.
struct TileRun {
  const TileGroup& group;
  TileGrid grid;
  Addresses arrays;                                    // null for internal ones
  SmallVector<const float*, inline_members> prepared;  // of each member
  Addresses sums;

  OperandMemory whole_operands(const TileMember& member) const {
    OperandMemory memory;
    for (int i = 0; i < member.arrays.size(); ++i) {
      char* const array = member.arrays[i] == none ? nullptr : arrays[member.arrays[i]];
      memory.push_back(array ? array + member.offsets[i] : nullptr);
    }
    return memory;
  }
};

// Which rows each member makes for a tile, as a task goes from one tile to the next.
class TileRows {
 public:
  struct OfMember {
    Range held{},
        fresh{};  // the rows of its results that the tile reads, and the last of those, which it makes
    int64_t dropped = 0;  // rows that were held before the first that is kept
  };

  explicit TileRows(const TileRun& run) : run_(run), rows_(std::ssize(run.group.members)) {}

  const OfMember& operator[](int member) const { return rows_[member]; }

  void move_to(int64_t tile) {
    const TileGroup& group = run_.group;
    SmallVector<Range, inline_members> asked(rows_.size(), Range{INT64_MAX, 0});
    for (int number = rows_.size() - 1; number >= 0; --number) {
      const TileMember& member = group.members[number];
      const RowKernel& kernel = *member.kernel;
      const Range before = rows_[number].held;
      Range held = member.on_demand ? asked[number] : run_.grid.share(kernel.rows, tile), fresh = held;
      if (held.end == 0) held = fresh = {};
      if (member.on_demand && before.begin <= held.begin && held.begin < before.end)
        fresh.begin = std::min(before.end, held.end);
      rows_[number] = {held, fresh, held.begin - before.begin};

      for (int i = 0; i < member.inputs && fresh.size() > 0; ++i) {
        const int writer = member.arrays[i] == none ? none : group.arrays[member.arrays[i]].writer;
        if (writer == none || !group.members[writer].on_demand) continue;
        const Range needed = kernel.rows_of(i, fresh);
        const int64_t row_bytes = kernel.operands[i].row_bytes, made_bytes = row_bytes_of(member.arrays[i]);
        asked[writer] = {std::min(asked[writer].begin, needed.begin * row_bytes / made_bytes),
                         std::max(asked[writer].end, ceil_div(needed.end * row_bytes, made_bytes))};
      }
    }
  }

  // Of an array that a member makes, for each row of that member.
  int64_t row_bytes_of(int array) const {
    const TileArray& made = run_.group.arrays[array];
    return made.bytes / run_.group.members[made.writer].kernel->rows;
  }

 private:
  const TileRun& run_;
  SmallVector<OfMember, inline_members> rows_;
};

// Some adjacent tiles.
class TileTask {
 public:
  TileTask(const TileRun& run, int64_t number, int64_t tasks)
      : run_(run),
        group_(run.group),
        number_(number),
        tasks_(tasks),
        tiles_(kernels::piece(run.grid.tiles(), tasks, number)),
        rows_(run),
        scratch_(place_internal_arrays()) {}

  void run() {
    for (int64_t tile = tiles_.begin; tile < tiles_.end; ++tile) {
      rows_.move_to(tile);
      for (int member = 0; member < std::ssize(group_.members); ++member) run_member(member, tile);
    }
  }

 private:
  // Gives the bytes that they need.
  int64_t place_internal_arrays() {
    TileRows rows(run_);
    SmallVector<int64_t, inline_members> most(std::ssize(group_.members), 0);
    for (int64_t tile = tiles_.begin; tile < tiles_.end; ++tile) {
      rows.move_to(tile);
      for (int member = 0; member < most.size(); ++member)
        most[member] = std::max(most[member], rows[member].held.size());
    }
    int64_t bytes = 0;
    for (const TileArray& array : group_.arrays) {
      if (array.is_internal)
        bytes += tile_alignment;  // so that equal rows of two arrays fall in different sets
      const int64_t size = array.is_internal ? most[array.writer] * rows.row_bytes_of(places_.size()) : 0;
      places_.push_back(bytes);
      bytes += round_up(size, tile_alignment);
    }
    return bytes;
  }

  char* address(int array, int64_t byte) const {
    if (!group_.arrays[array].is_internal) return run_.arrays[array] + byte;
    const int64_t first = rows_[group_.arrays[array].writer].held.begin * rows_.row_bytes_of(array);
    return scratch_.as<char>() + places_[array] + (byte - first);
  }

  void run_member(int number, int64_t tile) {
    const TileMember& member = group_.members[number];
    const RowKernel& kernel = *member.kernel;
    const auto [held, fresh, dropped] = rows_[number];
    for (int i = member.inputs; i < member.arrays.size() && fresh.begin > held.begin; ++i) {
      const int64_t row_bytes = kernel.operands[i].row_bytes;
      char* const start = address(member.arrays[i], held.begin * row_bytes);
      std::memmove(start, start + dropped * row_bytes, (fresh.begin - held.begin) * row_bytes);
    }
    if (fresh.size() == 0) return;
    TileWork work{.rows = fresh,
                  .operands = {},
                  .prepared = run_.prepared[number],
                  .sums = run_.sums[number],
                  .task = number_,
                  .tasks = tasks_,
                  .adds = tile > tiles_.begin,
                  .upcoming = upcoming(number, tile + 1)};
    for (int i = 0; i < member.arrays.size(); ++i) {
      const RowOperand& operand = kernel.operands[i];
      const int64_t first =
          operand.kind == Kind::rows ? kernel.rows_of(i, fresh).begin * operand.row_bytes : 0;
      work.operands.push_back(
          member.arrays[i] == none ? nullptr : address(member.arrays[i], first + member.offsets[i]));
    }
    kernel.run(work);
  }

  // Products share out the next tile's rows of the arrays that are in memory, in proportion to their work.
  kernels::PrefetchList upcoming(int number, int64_t tile) const {
    kernels::PrefetchList list;
    const double own = group_.members[number].kernel->prefetching_work;
    if (own == 0 || tile == run_.grid.tiles()) return list;
    double before = 0, all = 0;
    for (int member = 0; member < std::ssize(group_.members); ++member) {
      if (member == number) before = all;
      all += group_.members[member].kernel->prefetching_work;
    }
    SmallVector<kernels::PrefetchList::Entry, 32> entries;
    int64_t bytes = 0;
    for (int array = 0; array < run_.arrays.size(); ++array) {
      const TileArray& known = group_.arrays[array];
      if (!known.has_rows || known.is_internal || known.bytes < 2 * cache_sizes().l2) continue;
      const Range share = run_.grid.share(known.bytes, tile);
      char* const start = run_.arrays[array] + share.begin;
      if (std::ranges::count(entries, start, &kernels::PrefetchList::Entry::start)) continue;  // in place
      entries.push_back({start, share.size()});
      bytes += share.size();
    }
    Range wanted{static_cast<int64_t>(bytes * before / all),
                 static_cast<int64_t>(bytes * (before + own) / all)};
    for (const auto& [start, size] : entries) {
      const int64_t first = std::max<int64_t>(wanted.begin, 0) / tile_alignment * tile_alignment,
                    end = std::min(wanted.end, size);
      if (first < end && list.count < list.capacity)
        list.entries[list.count++] = {start + first, end - first};
      wanted = {wanted.begin - size, wanted.end - size};
    }
    return list;
  }

  const TileRun& run_;
  const TileGroup& group_;
  int64_t number_, tasks_;
  Range tiles_;
  TileRows rows_;
  SmallVector<int64_t, 64> places_;  // of internal arrays in the scratch memory
  Scratch scratch_;
};

// Its inputs and outputs are the group's arrays that are not internal.
class TiledCalls final : public KernelOp {
 public:
  TiledCalls(TileGroup group, std::span<const KernelCall* const> calls) : group_(std::move(group)) {
    for (int array = 0; array < std::ssize(group_.arrays); ++array) {
      const TileArray& known = group_.arrays[array];
      if (!known.is_internal) (known.writer == none ? inputs : outputs).push_back(array);
    }
    for (const KernelCall* call : calls) {
      ops.push_back(call->op);
      flops_ += call->kernel().flops(call->call);
    }
    for (int input = 0; input < inputs.size(); ++input) {
      for (int output = 0; output < outputs.size(); ++output) {
        if (is_read_before(inputs[input], outputs[output], calls)) overwrites_.push_back({input, output});
      }
    }
  }

  const OpInfo& info() const override { return description; }
  Types infer(const Values&) const override { NBLA_FAIL("tiles are made of finished calls"); }
  double flops(const Call&) const override { return flops_; }

  int64_t workspace(const Call&) const override {
    int64_t bytes = 0;
    for (const TileMember& member : group_.members) bytes += prepared_bytes(member) + sum_bytes(member);
    return bytes;
  }

  bool can_overwrite(int input, int output) const override { return overwrites_.contains({input, output}); }

  void run(const Call& call) const override {
    TileRun run{group_, group_.grid, Addresses(std::ssize(group_.arrays), nullptr), {}, {}};
    for (int i = 0; i < inputs.size(); ++i) run.arrays[inputs[i]] = static_cast<char*>(call.in[i].base);
    for (int i = 0; i < outputs.size(); ++i) run.arrays[outputs[i]] = static_cast<char*>(call.out[i].base);
    note_algorithm("tiles");
    char* free = static_cast<char*>(call.workspace);
    for (const TileMember& member : group_.members) {
      if (member.kernel->algorithm) note_algorithm(member.kernel->algorithm);
      run.prepared.push_back(
          member.kernel->prepare(run.whole_operands(member), reinterpret_cast<float*>(free)));
      run.sums.push_back(free += prepared_bytes(member));
      free += sum_bytes(member);
    }
    const int64_t tasks = run.grid.tasks ? run.grid.tasks : cut_for_threads(run.grid);
    parallel_tasks(tasks, [&](int64_t task) { TileTask(run, task, tasks).run(); });
    for (int i = 0; i < run.sums.size(); ++i)
      group_.members[i].kernel->add_up(run.whole_operands(group_.members[i]), run.sums[i], tasks);
  }

  static constexpr InputInfo any_number[] = {{.name = "x", .variadic = true}};
  static constexpr OpInfo description{.class_name = "Tiles",
                                      .function_name = "tiles",
                                      .inputs = any_number,
                                      .outputs = OpInfo::variadic,
                                      .internal = true};

  SmallVector<int, 16> inputs, outputs;  // arrays
  std::vector<OpPtr> ops;                // of the members

 private:
  // Whether each tile is done with its share of one array by the time that it writes its share of another.
  bool is_read_before(int input, int output, std::span<const KernelCall* const> calls) const {
    const TileArray &source = group_.arrays[input], &target = group_.arrays[output];
    if (!source.is_cut_evenly || !target.has_rows) return false;
    if (source.last_reader != target.writer) return source.last_reader < target.writer;
    const KernelCall& call = *calls[target.writer];
    const int read = std::ranges::find(call.inputs, source.buffer) - call.inputs.begin();
    const int written = std::ranges::find(call.outputs, target.buffer) - call.outputs.begin();
    const View &from = call.call.in[read], &to = call.call.out[written];
    return std::ranges::count(call.inputs, source.buffer) == 1 && from.dtype == to.dtype &&
           from.shape == to.shape && from.is_dense_in(to.order()) &&
           call.kernel().can_overwrite(read, written);
  }

  static int64_t prepared_bytes(const TileMember& member) {
    return round_up(member.kernel->prepared_bytes, tile_alignment);
  }
  int64_t sum_bytes(const TileMember& member) const {
    return round_up(member.kernel->sum_bytes * group_.grid.tasks, tile_alignment);
  }

  // Gives each thread as many tiles, and returns the number of tasks. Each task pays for one halo, so there
  // are only as many as make up for a slow thread at little cost.
  int64_t cut_for_threads(TileGrid& grid) const {
    constexpr int64_t least_units_per_task = 24;
    const int64_t threads = thread_count();
    grid.tiles_per_segment =
        std::min(round_up(grid.tiles_per_segment, ceil_div(threads, grid.segments)), grid.units);
    if (!group_.has_halos) return grid.tiles();
    const int64_t rounds = std::max<int64_t>(grid.segments * grid.units / least_units_per_task / threads, 1);
    const int64_t tasks = rounds * threads;
    grid.tiles_per_segment =
        std::min(round_up(grid.tiles_per_segment, ceil_div(tasks, grid.segments)), grid.units);
    return std::min(tasks, grid.tiles());
  }

  TileGroup group_;
  double flops_ = 0;
  SmallVector<std::pair<int, int>, 8> overwrites_;  // inputs and outputs that may share memory
};

}  // namespace

std::span<const OpPtr> tiled_ops(const Op& op) {
  return &op.info() == &TiledCalls::description ? static_cast<const TiledCalls&>(op).ops
                                                : std::span<const OpPtr>();
}

KernelCall tiled_call(TileGroup group, std::span<const KernelCall* const> calls, Plan& plan) {
  // An array has the layout that its first user gives it.
  std::vector<const View*> views(group.arrays.size());
  for (size_t number = 0; number < calls.size(); ++number) {
    const TileMember& member = group.members[number];
    const Call& own = calls[number]->call;
    for (int i = 0; i < member.arrays.size(); ++i) {
      if (member.arrays[i] == none) continue;
      TileArray& array = group.arrays[member.arrays[i]];
      const View& view = i < member.inputs ? own.in[i] : own.out[i - member.inputs];
      if (!views[member.arrays[i]]) views[member.arrays[i]] = &view;
      const bool within_samples = group.grid.segments * group.grid.units > member.kernel->samples;
      if (member.on_demand || (member.kernel->operands[i].has_halo && within_samples))
        array.is_cut_evenly = false;
    }
  }
  const std::vector<TileArray> arrays = group.arrays;
  const auto op = std::make_shared<TiledCalls>(std::move(group), calls);
  KernelCall call;
  call.op = op;
  call.stage = calls.back()->stage;
  call.owner = calls.back()->owner;
  for (const int array : op->inputs) {
    call.inputs.push_back(arrays[array].buffer);
    call.call.in.push_back(*views[array]);
    call.call.present.push_back(true);
  }
  for (const int array : op->outputs) {
    call.outputs.push_back(arrays[array].buffer);
    call.call.out.push_back(*views[array]);
  }
  if (const int64_t bytes = op->workspace(call.call); bytes > 0)
    call.workspace = plan.add_buffer(Buffer::Kind::arena, bytes);
  return call;
}

}  // namespace nbla::exec::plan
