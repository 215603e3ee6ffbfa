"""Reading the files that users hold."""
