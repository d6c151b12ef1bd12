// The whole public interface.
#pragma once

#include <discosphere/attention/attention.h>
#include <discosphere/checkpoint/checkpoint.h>
#include <discosphere/disco/conv.h>
#include <discosphere/resample/resample.h>
