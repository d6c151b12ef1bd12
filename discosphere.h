// The public interface, but for <discosphere/distributed/distributed.h>, whose c10d headers are slow to
// compile.
#pragma once

#include <discosphere/attention/attention.h>
#include <discosphere/checkpoint/checkpoint.h>
#include <discosphere/disco/conv.h>
#include <discosphere/fields/fill.h>
#include <discosphere/fields/winds.h>
#include <discosphere/harmonics/quadrature.h>
#include <discosphere/harmonics/sht.h>
#include <discosphere/harmonics/spectral_conv.h>
#include <discosphere/resample/resample.h>
#include <discosphere/support/clear_cache.h>
