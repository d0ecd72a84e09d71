"""Doing again what a recorded call did."""
