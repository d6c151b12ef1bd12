// The walk of pairs.h for flat grids. A thread group takes one head of one point and goes through that
// point's own disk, reading the rows where they are: consecutive points mostly lie close together, and share
// them in L1.
#pragma once

#include <discosphere/attention/cuda/pairs.h>

namespace discosphere::detail::gpu {

template <class S, int Parts>
class PointWalker;

struct PointLayout {
  template <class S, int Parts>
  using Walker = PointWalker<S, Parts>;

  static constexpr int64_t shared_bytes = 0;

  PointWalk walk;
  int64_t samples;
  int64_t heads;
  int lanes;

  PointLayout(const AttentionArguments& arguments, const PointWalk& over)
      : walk(over),
        samples(arguments.query.batch),
        heads(arguments.heads),
        lanes(HeadShape(arguments.head_width()).lanes) {}

  int64_t blocks() const { return ceil_div(walk.targets, kAttentionThreads / lanes) * samples * heads; }
};

// A key's `ring` is its own number.
template <int Fields>
struct ListedNeighbor : Neighbor {
  const InputRows* fields[Fields];
};

template <class S, int Parts>
class PointWalker {
 public:
  using Row = Head<S, Parts>;

  DISCOSPHERE_DEVICE explicit PointWalker(const PointLayout& layout)
      : layout_(layout),
        head_(block_index() % layout.heads),
        sample_(block_index() / layout.heads % layout.samples),
        thread_(tile_of(layout), layout.lanes),
        taps_(thread_.has_point ? layout.walk.neighbors.disk_of(thread_.point).taps : 0) {}

  DISCOSPHERE_DEVICE const TileThread& thread() const { return thread_; }
  DISCOSPHERE_DEVICE int own_ring() const { return thread_.point; }
  DISCOSPHERE_DEVICE bool has_neighbors() const { return taps_ > 0; }
  DISCOSPHERE_DEVICE int64_t own_row() const { return row_at(layout_.walk.targets, thread_.point); }
  DISCOSPHERE_DEVICE Row own(const InputRows& field) const {
    return field.read<S, Parts>(own_row(), thread_);
  }

  template <int Fields>
  DISCOSPHERE_DEVICE Row staged(int field, const ListedNeighbor<Fields>& neighbor) const {
    return neighbor.fields[field]->template read<S, Parts>(neighbor.row, thread_);
  }

  // All threads of a warp make the same number of visits.
  template <class Visit, class... Rows>
  DISCOSPHERE_DEVICE void for_each_neighbor(const InputRows& first_field, const InputRows& second_field,
                                            const Visit& visit, const Rows&... more_fields) const {
    int visits = taps_;
    DISCOSPHERE_UNROLL
    for (int distance = 1; distance < kWarpSize; distance *= 2)
      visits = larger(visits, shuffle_xor(visits, distance));

    NeighborCursor cursor(layout_.walk.neighbors, thread_.point);
    DISCOSPHERE_KEEP_ROLLED
    for (int tap = 0; tap < visits; ++tap) {
      const int point = tap < taps_ ? cursor.next() : -1;
      visit(ListedNeighbor<2 + sizeof...(Rows)>{
          {point >= 0, point, row_at(layout_.walk.sources, larger(point, 0)), 0},
          {&first_field, &second_field, &more_fields...}});
    }
  }

  DISCOSPHERE_DEVICE void finish(Row& row, S factor, const OutputRows& field) const {
    row.scale(factor);
    if (thread_.leads()) field.write(own_row(), thread_, row);
  }

 private:
  static DISCOSPHERE_DEVICE Tile tile_of(const PointLayout& layout) {
    const int points = kAttentionThreads / layout.lanes;
    const int first = static_cast<int>(block_index() / layout.heads / layout.samples) * points;
    return {0, first, smaller(points, static_cast<int>(layout.walk.targets) - first), 1, 0, 0};
  }

  DISCOSPHERE_DEVICE int64_t row_at(int64_t points, int point) const {
    return (sample_ * points + point) * layout_.heads + head_;
  }

  const PointLayout& layout_;
  int64_t head_;
  int64_t sample_;
  TileThread thread_;
  int taps_;
};

// Calls `visit` with a sum, the parts per thread as a compile-time constant, and the walk's layout.
template <class Visit>
void with_layout(const Gpu& gpu, const AttentionArguments& arguments, const Walk& walk, int staged_fields,
                 const Visit& visit) {
  const auto with_parts = [&](const auto& layout) {
    with_sum_type(arguments.query.element, [&](auto sum) {
      if (HeadShape(arguments.head_width()).parts == 1) {
        visit(sum, std::integral_constant<int, 1>(), layout);
      } else {
        visit(sum, std::integral_constant<int, kWideParts>(), layout);
      }
    });
  };
  if (const auto* const tiling = std::get_if<Tiling>(&walk)) {
    with_parts(PairLayout(gpu, arguments, *tiling, staged_fields));
  } else {
    with_parts(PointLayout(arguments, std::get<PointWalk>(walk)));
  }
}

}  // namespace discosphere::detail::gpu
