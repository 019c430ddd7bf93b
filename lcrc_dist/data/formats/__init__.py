"""File readers: each turns a path into named arrays or a table."""
