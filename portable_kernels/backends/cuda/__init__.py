"""The CUDA backend, for torch's CUDA tensors.

It loads the PTX that NVIDIA's OpenCL compiler makes. Kernels take their indices from the prelude,
because OpenCL's own read a register that only an OpenCL launch sets.
"""
