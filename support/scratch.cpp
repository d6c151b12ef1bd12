#include <discosphere/support/scratch.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace discosphere::detail {
namespace {

// Sanitizer builds get exact, fresh blocks full of NaN, so that overruns and stale reads show.
#ifdef DISCOSPHERE_POISON_SCRATCH
constexpr bool kPoison = true;
#else
constexpr bool kPoison = false;
#endif

constexpr size_t kKeptBytesPerThread = kPoison ? 0 : size_t{64} << 20;
constexpr size_t kKeptBlocksPerThread = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr std::align_val_t kAlignment{64};

struct IdleBlock {
  std::byte* data;
  size_t bytes;
};

// Oldest first.
struct IdleBlocks {
  std::vector<IdleBlock> blocks;
  size_t bytes = 0;

  IdleBlocks() { blocks.reserve(kKeptBlocksPerThread + 1); }  // so that a release never allocates
  IdleBlocks(const IdleBlocks&) = delete;
  IdleBlocks& operator=(const IdleBlocks&) = delete;
  ~IdleBlocks() {
    while (!blocks.empty()) free_oldest();
  }

  void free_oldest() {
    ::operator delete(blocks.front().data, kAlignment);
    bytes -= blocks.front().bytes;
    blocks.erase(blocks.begin());
  }
};

thread_local IdleBlocks idle;
std::atomic<size_t> bytes_in_use{0};
std::atomic<size_t> peak_bytes{0};

IdleBlock take_block(size_t bytes) {
  const auto fit = std::ranges::find_if(idle.blocks, [&](const IdleBlock& block) {
    return block.bytes >= bytes && block.bytes <= bytes + bytes / 4;
  });
  if (fit != idle.blocks.end()) {
    const IdleBlock block = *fit;
    idle.bytes -= block.bytes;
    idle.blocks.erase(fit);
    return block;
  }
  auto* data = static_cast<std::byte*>(::operator new(bytes, kAlignment));
  advise_huge_pages(data, bytes);
  if (kPoison) std::memset(data, 0xff, bytes);
  return {data, bytes};
}

}  // namespace

ScratchBlock acquire_scratch(size_t bytes) {
  const IdleBlock block = take_block(bytes);
  const size_t in_use = bytes_in_use += block.bytes;
  size_t peak = peak_bytes;
  while (peak < in_use && !peak_bytes.compare_exchange_weak(peak, in_use)) {
  }
  return {block.data, ScratchRelease{block.bytes}};
}

void ScratchRelease::operator()(std::byte* block) const {
  bytes_in_use -= bytes;
  idle.blocks.push_back({block, bytes});
  idle.bytes += bytes;
  while (idle.bytes > kKeptBytesPerThread || idle.blocks.size() > kKeptBlocksPerThread) idle.free_oldest();
}

size_t take_scratch_peak() { return peak_bytes.exchange(bytes_in_use); }

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only a hint: failure changes nothing
  }
#endif
}

}  // namespace discosphere::detail
