"""Products, factorisations and solvers of matrices."""
