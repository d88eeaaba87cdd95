"""Where a result can be trusted: checks that need no ground truth, and the report."""
