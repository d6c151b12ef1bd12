#include <discosphere/bridge/cuda/call.h>

#include <discosphere/bridge/cuda/platform.h>

#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include <cstdlib>
#include <cstring>
#include <future>

namespace discosphere::detail::gpu {
namespace {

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

Gpu gpu_with_settings(c10::Device device) {
  const at::Context& context = at::globalContext();
  Gpu gpu = describe_gpu(device);
  // allowTF32CuBLAS() throws for a user who has set fp32_precision.
  gpu.allow_tf32 =
      !at::NoTF32Guard::should_disable_tf32() &&
      context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) == at::Float32Precision::TF32;
  gpu.deterministic = context.deterministicAlgorithms();
  gpu.choices = current_choices();
  return gpu;
}

std::optional<std::pair<Gpu, Element>> gpu_at(const Placement& place) {
  const c10::Device device(place.device);
  if (device.type() != c10::dispatchKeyToDeviceType(dispatch_key())) return std::nullopt;
  for (const auto& [name, element] : {std::pair{"float32", Element::Float32},
                                      {"float64", Element::Float64},
                                      {"bfloat16", Element::BFloat16},
                                      {"float16", Element::Float16}}) {
    if (place.type == name) return std::pair(gpu_with_settings(device), element);
  }
  return std::nullopt;
}

Call::Call(const at::Tensor& tensor)
    : device_(tensor.device()), device_guard_(device_), gpu_(gpu_with_settings(device_)) {}

std::shared_ptr<TableMemory> Call::upload(const Registered& owner,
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

NeighborView upload_neighbors(TableMemory& memory, const Neighborhood& neighbors) {
  return {memory.upload(neighbors.rings), neighbors.view().ring_count,    memory.upload(neighbors.order),
          memory.upload(neighbors.runs),  memory.upload(neighbors.disks), memory.upload(neighbors.images)};
}

std::optional<bool> forced_scatter(const Gpu& gpu, GridSize in, GridSize out) {
  if (in.points() <= out.points() || gpu.deterministic) return false;
  if (!gpu.choices.sums) return std::nullopt;
  return gpu.choices.sums != GradientSums::Gather;
}

}  // namespace discosphere::detail::gpu
