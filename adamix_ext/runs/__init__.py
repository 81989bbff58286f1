"""What every command shares: options, run folders, safe files and figures."""
