"""What a sweep leaves behind: its record, results, the MLflow copy, figures and the report."""
