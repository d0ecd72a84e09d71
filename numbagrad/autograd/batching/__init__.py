"""`vmap`. A function runs once, on tensors that stand for every sample, and each plan is widened to the batch."""
