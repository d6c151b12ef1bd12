// Runs Python's signal handlers during a long set-up, so that Ctrl-C ends it.
#include "binding.h"

#include <discosphere/support/interrupt.h>

#include <pthread.h>

#include <atomic>
#include <chrono>

namespace discosphere::detail {
namespace {

using Clock = std::chrono::steady_clock;

// Taking the interpreter's lock from a busy thread takes 5 ms.
constexpr std::chrono::milliseconds kPollPeriod{100};

// Handlers run on this thread only.
std::atomic<uint64_t> main_thread{0};
Clock::time_point next_poll;

void run_signal_handlers() {
  if (PyThread_get_thread_ident() != main_thread || Clock::now() < next_poll || Py_IsInitialized() == 0)
    return;
  next_poll = Clock::now() + kPollPeriod;
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

void listen_for_signals() {
  main_thread = py::module_::import("threading").attr("main_thread")().attr("ident").cast<uint64_t>();
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  set_interrupt_poll(run_signal_handlers);
}

}  // namespace discosphere::detail
