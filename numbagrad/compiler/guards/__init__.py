"""What a recorded call has read from Python, and the check that it is still so."""
