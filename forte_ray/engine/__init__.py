"""All that runs on Ray: its executor, the Ray Data stages, the resource plan, and resuming."""
