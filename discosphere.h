// The whole public interface.
#pragma once

#include <discosphere/disco/conv.h>
