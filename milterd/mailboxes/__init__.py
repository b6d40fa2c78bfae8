"""Files, folders and mail servers as sources of mail."""
