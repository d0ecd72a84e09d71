"""New tensors: from data, from a rule, or as copies."""
