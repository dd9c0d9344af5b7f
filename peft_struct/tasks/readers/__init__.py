"""One reader for each place that a task's rows can come from."""
