"""Tools to see a program and its cost. Each is imported when it is first used."""
