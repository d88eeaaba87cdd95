"""From files on disk to restored files on disk."""
