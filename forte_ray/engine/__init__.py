"""The commands' executor, on Ray or in one process: its stages and shuffles, the resource plan, and resuming."""
