"""Compiling, caching and launching machine code: all of the LLVM, pointer and thread work."""
