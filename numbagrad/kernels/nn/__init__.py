"""The kernels of layers and losses, but for convolution."""
