"""Moving the elements that indices or masks select."""
