// What tests/python/together.py calls in the library whose CPU operators run on the simulator.
#include "backend.h"
#include "simulator.h"

extern "C" void choose_for_simulator(const char* kernels, const char* sums) {
  support::choose_kernels(kernels);
  support::choose_sums(sums);
}

extern "C" int simulated_launches() { return static_cast<int>(simulator::record().launches); }
