"""Views, and copies in other arrangements."""
