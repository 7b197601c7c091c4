"""What is measured, and an independent answer to each."""
