"""Reading a Numba function into a program, by running its bytecode on values that stand for its arguments."""
