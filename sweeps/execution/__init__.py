"""Running a sweep: planning, resuming, the event loop, signals and console output."""
