"""What calls say, and what their replies mean. Nothing here does I/O."""
