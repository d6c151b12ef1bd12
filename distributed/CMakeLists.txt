# Layers split over a mesh of processes.
discosphere_add_part(distributed NEEDS checkpoint
  CORE layout.cpp point_layout.cpp split.cpp
  TORCH agreement.cpp call.cpp distributed.cpp gradients.cpp layers.cpp operators.cpp overlapped_conv.cpp
    point_transfer.cpp transfer.cpp)
