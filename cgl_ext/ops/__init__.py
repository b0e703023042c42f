"""One module an op: its checks, allocation and autograd around the native kernels."""
