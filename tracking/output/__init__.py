"""Results as text and files: terminal tables, JSON, CSV, Markdown, LaTeX and images."""
