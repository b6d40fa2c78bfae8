"""What is known of who is writing: rules, the site's correspondents, and proof that a From address is true."""
