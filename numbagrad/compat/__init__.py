"""All that exists only to answer what programs ask of PyTorch. `module_paths` gives the public names."""
