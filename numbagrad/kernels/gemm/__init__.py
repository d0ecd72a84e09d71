"""Matrix products, from the register tile up."""
