// For tests that read the simulator's record, or change its settings.
#pragma once

#include "simulator.h"

#include <gtest/gtest.h>

namespace support {

class Simulated : public testing::Test {
  void SetUp() override { simulator::record() = {}; }
  void TearDown() override { simulator::settings() = {}; }
};

}  // namespace support
