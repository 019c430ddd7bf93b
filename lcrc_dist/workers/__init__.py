"""The executors, which run jobs in this process or on Ray actors, and their scheduler."""
