"""Pass-Tuning: a graph network over a program supplies the prefixes."""
