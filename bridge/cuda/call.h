// The setting of one call of a GPU operator: its device, its stream and the tables that it keeps there.
#pragma once

#include <discosphere/basis/cuda/tiling.h>
#include <discosphere/basis/neighborhood.h>
#include <discosphere/basis/plan.h>
#include <discosphere/bridge/device_plan.h>
#include <discosphere/bridge/tensors.h>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include <functional>
#include <span>

namespace discosphere::detail::gpu {

// Device memory that lasts as long as a table.
class TableMemory {
 public:
  explicit TableMemory(c10::Device device) : device_(device) {}

  c10::Device device() const { return device_; }
  const std::vector<at::Tensor>& tensors() const { return tensors_; }

  // Moves the tensor to the device, if it is not there.
  at::Tensor keep(const at::Tensor& tensor);

  template <class T>
  const T* upload(const std::vector<T>& items) {
    return static_cast<const T*>(upload_bytes(std::as_bytes(std::span(items))));
  }

  // A CUDA graph may be replayed at any time, so memory that one has captured is never freed.
  std::atomic<bool> captured{false};

 private:
  const void* upload_bytes(std::span<const std::byte> bytes);

  c10::Device device_;
  std::vector<at::Tensor> tensors_;
};

template <class Table>
struct Uploaded {
  std::shared_ptr<TableMemory> memory;
  Table table;  // points into it
};

// One table for each device and key.
template <class Key, class Table>
using DeviceTable = Memo<std::pair<int, Key>, Uploaded<Table>>;

template <class AnyPlan>
const auto& tables_of(const AnyPlan& plan) {
  using Tables = std::remove_pointer_t<decltype(plan.gpu_tables.find())>;
  return plan.gpu_tables.get([] { return Tables(); });
}

// The card, with PyTorch's flags and the process's choices as they are now.
Gpu gpu_with_settings(c10::Device device);
// The same with the type of a layer, if that is on a GPU and the operators take it.
std::optional<std::pair<Gpu, Element>> gpu_at(const Placement& place);

// Makes the tensor's device current, and keeps autocast and autograd away from the operations inside.
class Call {
 public:
  explicit Call(const at::Tensor& tensor);

  const Gpu& gpu() const { return gpu_; }
  Gpu& gpu() { return gpu_; }

  // One of the plan's gpu_tables: what make(memory) returned the first time that this key was asked for on
  // this device. Only that first time waits for the device.
  template <class AnyPlan, class Tables, class Key, class Table, class Make>
  const Table& table(const AnyPlan& plan, DeviceTable<Key, Table> Tables::* member,
                     const std::type_identity_t<Key>& key, const Make& make) const {
    const Uploaded<Table>& uploaded = (tables_of(plan).*member).get({gpu_.index, key}, [&] {
      Uploaded<Table> fresh{};
      fresh.memory = upload(plan, [&](TableMemory& memory) { fresh.table = make(memory); });
      return fresh;
    });
    use(*uploaded.memory);
    return uploaded.table;
  }

 private:
  std::shared_ptr<TableMemory> upload(const Registered& owner,
                                      const std::function<void(TableMemory&)>& fill) const;
  void use(TableMemory& memory) const;

  c10::Device device_;
  c10::DeviceGuard device_guard_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  at::AutoDispatchBelowADInplaceOrView below_autograd_;
  Gpu gpu_;
};

// One tiling per band.
std::vector<Tiling> upload_tilings(TableMemory& memory, const Footprint& footprint,
                                   const TilingTables& tables);

NeighborView upload_neighbors(TableMemory& memory, const Neighborhood& neighbors);

// Whether the gradient of a layer between these grids must be summed with atomics, or must not; nothing if
// the cost model decides. Atomics let a backward pass that upsamples work on the smaller grid, but come in no
// fixed order.
std::optional<bool> forced_scatter(const Gpu& gpu, GridSize in, GridSize out);

// The cost model does not cover flat grids, where a pass that can work on the smaller grid does.
inline bool scatters_on_flat_grids(const Gpu& gpu, GridSize in, GridSize out) {
  return forced_scatter(gpu, in, out).value_or(true);
}

// For the cost model. takes_vector_atomic in gpu/packs.h has the last word.
inline bool has_vector_atomics(const Gpu& gpu) {
  return gpu.major_version >= 9 && gpu.allow_vector_atomics();
}

}  // namespace discosphere::detail::gpu
