"""What the operating system provides: sockets, processes, threads, file watches and systemd."""
