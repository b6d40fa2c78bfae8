"""Taking mail from folders and servers, the folder check, and a training run with its undo."""
