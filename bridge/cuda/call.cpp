#include <discosphere/bridge/cuda/call.h>

#include <discosphere/bridge/cuda/platform.h>

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include <cstdlib>
#include <cstring>
#include <future>

namespace discosphere::detail::gpu {
namespace {

std::atomic<bool> scalar_atomics_forced{false};
std::atomic<bool> process_is_ending{false};

// A static module may be destroyed after CUDA has shut down.
std::shared_ptr<TableMemory> new_table_memory(c10::Device device) {
  [[maybe_unused]] static const int registered = std::atexit([] { process_is_ending = true; });
  return {new TableMemory(device), [](TableMemory* memory) {
            if (!memory->captured && !process_is_ending) delete memory;
          }};
}

}  // namespace

at::Tensor TableMemory::keep(const at::Tensor& tensor) { return tensors_.emplace_back(tensor.to(device_)); }

const void* TableMemory::upload_bytes(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  const at::Tensor host = at::empty({std::ssize(bytes)}, at::kByte);
  std::memcpy(host.mutable_data_ptr(), bytes.data(), bytes.size());
  return keep(host).const_data_ptr();
}

Call::Call(const at::Tensor& tensor)
    : device_(tensor.device()), device_guard_(device_), gpu_(describe_gpu(device_)) {
  gpu_.allow_vector_atomics = !scalar_atomics_forced;
}

std::shared_ptr<TableMemory> Call::upload(const Plan& owner,
                                          const std::function<void(TableMemory&)>& fill) const {
  TORCH_CHECK(!is_capturing_graph(device_),
              "a layer was first called during CUDA graph capture, when it cannot upload its tables; run it "
              "once beforehand, forward and backward, with the same types and settings");
  std::shared_ptr<TableMemory> memory = new_table_memory(device_);
  // torch.compile warms a graph up with this thread's allocations in the graph's own pool, where nothing may
  // stay.
  std::async(std::launch::async, [&] {
    const c10::DeviceGuard guard(device_);
    fill(*memory);
    wait_for_stream(device_);  // any stream may use the table from now on
  }).get();
  for (const at::Tensor& tensor : memory->tensors()) owner.count_bytes(tensor.nbytes());
  return memory;
}

void Call::use(TableMemory& memory) const {
  if (is_capturing_graph(device_)) {
    memory.captured = true;
  } else {
    for (const at::Tensor& tensor : memory.tensors()) record_use(tensor);
  }
}

std::vector<Tiling> upload_tilings(TableMemory& memory, const Footprint& footprint,
                                   const TilingTables& tables) {
  const RingRun* const runs = memory.upload(tables.runs);
  const Tile* const tiles = memory.upload(tables.tiles);
  std::vector<Tiling> tilings;
  tilings.reserve(tables.bands.size());
  for (const Band& band : tables.bands) {
    tilings.push_back({runs, tiles + band.tiles.begin, band.tiles.size(), band.rings, footprint.source(),
                       footprint.target(), static_cast<int32_t>(footprint.phases()),
                       static_cast<int32_t>(footprint.shift()),
                       static_cast<int32_t>(footprint.run_tap_step())});
  }
  return tilings;
}

bool scatters_gradient(GridSize in, GridSize out) {
  return in.points() > out.points() && !at::globalContext().deterministicAlgorithms();
}

void force_scalar_atomics(bool force) { scalar_atomics_forced = force; }

}  // namespace discosphere::detail::gpu
