"""The spamd protocol and its server, for spamc, Exim and Dovecot."""
