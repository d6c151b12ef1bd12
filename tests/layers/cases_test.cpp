#include "cases.h"

#include <gtest/gtest.h>

TEST(RecordedCases, AllMatch) { EXPECT_EQ(support::check_recorded_cases("", 5e-5), 218); }
