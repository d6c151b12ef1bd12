// A mesh whose ranks are threads, so that one test can try many shapes. tests/python has real processes.
#pragma once

#include <discosphere/distributed/mesh.h>

#include <gtest/gtest.h>

#include <condition_variable>
#include <thread>

namespace support {

// Where the ranks of one group swap what they have.
class Meeting {
 public:
  using Offer = std::vector<at::Tensor>;

  explicit Meeting(int size) : offers_(size) {}

  std::vector<Offer> swap(int rank, Offer offer) {
    std::unique_lock lock(mutex_);
    offers_[rank] = std::move(offer);
    const int64_t round = round_;
    if (++arrived_ == offers_.size()) {
      arrived_ = 0;
      complete_ = offers_;
      ++round_;
      next_round_.notify_all();
    }
    TORCH_CHECK(next_round_.wait_for(lock, std::chrono::seconds(60), [&] { return round_ != round; }),
                "a rank never came");
    return complete_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable next_round_;
  std::vector<Offer> offers_;
  std::vector<Offer> complete_;
  size_t arrived_ = 0;
  int64_t round_ = 0;
};

class ThreadBackend : public c10d::Backend {
 public:
  ThreadBackend(Meeting& meeting, int rank, int size) : c10d::Backend(rank, size), meeting_(meeting) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<at::Tensor>& tensors,
                                           const c10d::AllreduceOptions& options) override {
    std::vector<at::Tensor> all;
    for (const auto& offer : meeting_.swap(rank_, {tensors[0].clone()})) all.push_back(offer[0]);
    tensors[0].copy_(options.reduceOp == c10d::ReduceOp::MAX ? at::stack(all).amax(0)
                                                             : at::stack(all).sum(0));
    return nullptr;
  }

  // Like a real one, it delivers only when it is waited for.
  c10::intrusive_ptr<c10d::Work> alltoall_base(at::Tensor& received, at::Tensor& sent,
                                               std::vector<int64_t>& received_sizes,
                                               std::vector<int64_t>& sent_sizes,
                                               const c10d::AllToAllOptions& /*options*/) override {
    numbers_sent += sent.numel();
    std::vector<at::Tensor> mine;
    for (const auto& offer : meeting_.swap(rank_, sent.clone().split_with_sizes(sent_sizes))) {
      EXPECT_EQ(offer[rank_].size(0), received_sizes[mine.size()]);
      mine.push_back(offer[rank_]);
    }
    if (received.is_floating_point()) received.fill_(NAN);
    return c10::make_intrusive<Delivery>(at::cat(mine), received);
  }

  int64_t numbers_sent = 0;

 private:
  struct Delivery : c10d::Work {
    Delivery(at::Tensor from, at::Tensor to) : from(std::move(from)), to(std::move(to)) {}
    bool wait(std::chrono::milliseconds /*timeout*/) override { return to.copy_(from).defined(); }
    at::Tensor from;
    at::Tensor to;
  };

  Meeting& meeting_;
};

// Runs `work` once for every rank, all at the same time.
inline void on_mesh(int polar, int azimuth,
                    const std::function<void(const discosphere::distributed::Mesh&)>& work) {
  std::deque<Meeting> columns;
  std::deque<Meeting> rows;
  for (int a = 0; a < azimuth; ++a) columns.emplace_back(polar);
  for (int p = 0; p < polar; ++p) rows.emplace_back(azimuth);
  std::vector<std::jthread> ranks;
  for (int i = 0; i < polar * azimuth; ++i) {
    ranks.emplace_back([&, p = i / azimuth, a = i % azimuth] {
      SCOPED_TRACE(testing::Message() << "rank (" << p << ", " << a << ") of " << polar << 'x' << azimuth);
      EXPECT_NO_THROW(work({c10::make_intrusive<ThreadBackend>(columns[a], p, polar),
                            c10::make_intrusive<ThreadBackend>(rows[p], a, azimuth)}));
    });
  }
}

}  // namespace support
