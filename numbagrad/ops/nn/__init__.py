"""The primitives behind layers and losses. `nn.functional` gives them PyTorch's signatures."""
