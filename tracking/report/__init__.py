"""What is published from a sweep: one self-contained HTML page, or a directory of tables and figures."""
