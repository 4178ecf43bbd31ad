"""Everything that knows Ray: the cluster, the resource plan, the stages and the commands."""
