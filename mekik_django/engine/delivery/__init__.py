"""Gets each commit to those who wait for it: sockets, other processes and signal receivers."""
