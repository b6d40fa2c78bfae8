"""What a person says about a message: recording it, applying it, and undoing it."""
