"""From an envelope and a message to an outcome for each recipient, whichever socket they came by."""
