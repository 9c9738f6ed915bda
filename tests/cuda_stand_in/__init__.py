"""CUDA, stood in for on a CPU, so that the CUDA path is tested on machines that have no GPU.

    pytest -p cuda_stand_in.plugin tests/backend/test_cuda.py

Tensors say `cuda:0` and hold CPU data. Graphs replay recorded operations on fixed buffers. It fails
on mixed devices, a sync or a host value in a capture, and work that two streams leave unordered.
It runs no real kernel, allocator, Triton or EGL, and says nothing of speed.
"""
