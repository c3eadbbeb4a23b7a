"""Starting ranks: the launchers' commands, and how the ranks find each other."""
