"""From samples to the model in service: building, the gate, publishing, switching and importing."""
