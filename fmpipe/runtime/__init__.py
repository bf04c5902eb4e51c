"""What every part needs from its process: errors, progress, child processes and the runner of steps."""
