"""A shift: agents started on the free jobs of a checkout, each in a worktree of its own."""
