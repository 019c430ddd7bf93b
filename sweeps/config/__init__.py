"""The sweep file: its schema, loading, expansion into studies, and the template of `lcrc init`."""
