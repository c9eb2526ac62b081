"""`rgdm benchmark`: timings through every interface, and the check of a GPU against the CPU."""
