"""What scenarios share: installers, processes, the daemon, its clients and its peers."""
