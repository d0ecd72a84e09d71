"""Elementary and special functions as branch-free expressions, which vectorise where calls to libm would not."""
