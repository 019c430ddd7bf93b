"""The sweep directory: its schema, reader, writer and migrations."""
