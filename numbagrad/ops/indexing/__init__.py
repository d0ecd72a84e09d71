"""Reading and writing the elements that subscripts, indices or masks select."""
