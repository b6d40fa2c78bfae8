"""Models as the store keeps them: generations, their manifests, and which one is in service."""
