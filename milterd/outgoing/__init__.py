"""Stop a login or an internal client that sends spam. Both are called a login here; a client goes by its address."""
