"""What is compared. Each suite has `ENGINES`, `names(options)` and `run(names, options)`."""
