// The setting of one call of a GPU operator: its device, its stream and the tables that it keeps there.
#pragma once

#include <discosphere/basis/cuda/tiling.h>
#include <discosphere/basis/plan.h>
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
    const Tables& tables = plan.gpu_tables.get([] { return Tables(); });
    const Uploaded<Table>& uploaded = (tables.*member).get({gpu_.index, key}, [&] {
      Uploaded<Table> fresh{};
      fresh.memory = upload(plan, [&](TableMemory& memory) { fresh.table = make(memory); });
      return fresh;
    });
    use(*uploaded.memory);
    return uploaded.table;
  }

 private:
  std::shared_ptr<TableMemory> upload(const Plan& owner, const std::function<void(TableMemory&)>& fill) const;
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

// Whether the gradient of a layer between these grids is summed with atomics. That lets a backward pass which
// upsamples work on the smaller grid, but its sums come in no fixed order.
bool scatters_gradient(GridSize in, GridSize out);

// For tests and benchmarks: scalar atomics even where the vector one exists.
void force_scalar_atomics(bool force);

}  // namespace discosphere::detail::gpu
