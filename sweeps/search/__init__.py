"""Search logic without I/O, so that it can run in any process."""
