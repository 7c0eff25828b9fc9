"""What takes many runs, or a finished one."""
