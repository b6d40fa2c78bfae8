"""Wiring Dovecot to milterd: tagged mail goes to Junk, and users' moves are reported."""
