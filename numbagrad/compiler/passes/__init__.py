"""The passes that turn recorded steps into a program. Each takes a `Draft` and returns its new steps."""
