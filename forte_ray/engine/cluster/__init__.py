"""Starting Ray quietly, the resource plan, and index actors."""
